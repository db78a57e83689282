"""The suites that can be run by name: those in LITMUS_SUITES, or else the bundled ones."""

import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from litmus_pipeline.files import locations
from litmus_pipeline.files.text import display_path
from litmus_pipeline.model.errors import InputError, did_you_mean, quoted
from litmus_pipeline.model.suite import Suite
from litmus_pipeline.suites.outlines import Outline, outline_of, outline_of_broken, remember
from litmus_pipeline.suites.reading import load_suite

SUITES_VARIABLE = "LITMUS_SUITES"


@dataclass
class Catalog:
    is_bundled: bool
    """True if the user named no suites, so that these are the project's own."""
    suites: dict[str, Suite] = field(default_factory=dict)
    """By name."""
    outlines: dict[str, Outline] = field(default_factory=dict)
    """By name, for those suites and for the ones that cannot be used."""
    problems: list[str] = field(default_factory=list)
    """Why each of the other files cannot be used. One broken file must not stop the rest."""
    shared_names: set[str] = field(default_factory=set)

    def outline_of(self, evaluation: str) -> Outline:
        """Return the outline for an evaluation named `<suite>.<label>`. The longest name that fits wins."""
        if fitting := [name for name in self.outlines if evaluation.startswith(f"{name}.")]:
            return self.outlines[max(fitting, key=len)]
        hint = did_you_mean(evaluation.partition(".")[0], self.suites)
        cause = f"{quoted(evaluation)} names no suite. Name an evaluation <suite>.<label>. {hint}"
        raise InputError("\n".join([cause, *self.problems]))

    def suite_of(self, evaluation: str) -> Outline:
        """Return the same outline for running it, which is refused if two files have that name."""
        outline = self.outline_of(evaluation)
        if outline.name in self.shared_names:
            raise InputError(outline.problem)
        return outline

    def remember(self) -> None:
        """Keep a note of each suite's schedule and webhook, in case its file breaks later."""
        for outline in self.outlines.values():
            remember(outline)


def read_catalog(paths: Iterable[str | Path] = ()) -> Catalog:
    """Read the suites in these files and folders or, given none, those that the environment names."""
    named = list(paths) or [path for path in os.environ.get(SUITES_VARIABLE, "").split(os.pathsep) if path]
    files = {}
    for path in named or [locations.bundled_data()]:
        for file in _suite_files(Path(path).expanduser()):
            files[file.resolve()] = file

    catalog = Catalog(is_bundled=not named)
    by_name: dict[str, list[Suite]] = defaultdict(list)
    for file in files.values():
        try:
            suite = load_suite(file)
            by_name[suite.name].append(suite)
        except InputError as error:
            catalog.problems.append(str(error))
            broken = outline_of_broken(file.absolute(), str(error))
            catalog.outlines.setdefault(broken.name, broken)
    for name, suites in by_name.items():  # a broken copy of a suite does not take its place
        outline = outline_of(max(suites, key=lambda suite: (bool(suite.schedule), bool(suite.notify))))
        if len(suites) == 1:
            catalog.suites[name] = suites[0]
        else:
            both = " and ".join(display_path(suite.file) for suite in suites)
            catalog.problems.append(f"{both} have the same name, {name}. Give each its own.")
            catalog.shared_names.add(name)
            outline = outline.model_copy(update={"problem": catalog.problems[-1]})
        catalog.outlines[name] = outline
    return catalog


def _suite_files(path: Path) -> list[Path]:
    """Return a folder's suite.yaml or, with none, its YAML files and its subfolders' suite.yaml."""
    if (path / "suite.yaml").is_file():
        return [path / "suite.yaml"]
    inside = (file for pattern in ("*.yaml", "*.yml", "*/suite.yaml") for file in path.glob(pattern))
    return sorted(inside) or [path]
