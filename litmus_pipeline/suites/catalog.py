"""The suites that Dagster can run: those in LITMUS_SUITES, or the bundled ones."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from litmus_pipeline.files import locations
from litmus_pipeline.files.text import display_path
from litmus_pipeline.model.errors import InputError, did_you_mean, quoted
from litmus_pipeline.model.suite import Suite
from litmus_pipeline.suites.reading import load_suite

VARIABLE = "LITMUS_SUITES"


@dataclass
class Catalog:
    suites: dict[str, Suite] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    """Why each of the other files cannot be used. One broken file must not stop the rest."""

    def suite_of(self, evaluation: str) -> Suite:
        """From `<suite>.<label>`. Both may hold dots, so the longest suite name that fits wins."""
        if fitting := [name for name in self.suites if evaluation.startswith(f"{name}.")]:
            return self.suites[max(fitting, key=len)]
        hint = did_you_mean(evaluation.partition(".")[0], self.suites)
        cause = f"{quoted(evaluation)} names no suite. Name an evaluation <suite>.<label>. {hint}"
        raise InputError("\n".join([cause, *self.problems]))


def listed() -> list[Path]:
    return [Path(entry).expanduser() for entry in os.environ.get(VARIABLE, "").split(os.pathsep) if entry]


def read_catalog(entries: Iterable[Path] = ()) -> Catalog:
    catalog, by_name = Catalog(), dict[str, list[Suite]]()
    files = (
        file for entry in list(entries) or listed() or [locations.bundled_data()] for file in _files(entry)
    )
    for file in {file.resolve(): file for file in files}.values():
        try:
            suite = load_suite(file)
            by_name.setdefault(suite.name, []).append(suite)
        except InputError as error:
            catalog.problems.append(str(error))
    for name, suites in by_name.items():
        if len(suites) == 1:
            catalog.suites[name] = suites[0]
        else:
            both = " and ".join(display_path(suite.file) for suite in suites)
            catalog.problems.append(f"{both} have the same name, {name}. Give each its own.")
    return catalog


def suite_file(name_or_path: str) -> Path:
    path = Path(name_or_path).expanduser().absolute()
    suite = None if path.is_file() else read_catalog().suites.get(name_or_path)
    return suite.file if suite else path


def _files(entry: Path) -> list[Path]:
    """A folder stands for its suite.yaml or, with none, for its YAML files and its folders' suite.yaml."""
    if (entry / "suite.yaml").is_file():
        return [entry / "suite.yaml"]
    inside = (file for pattern in ("*.yaml", "*.yml", "*/suite.yaml") for file in entry.glob(pattern))
    return sorted(inside) or [entry]
