"""What a backfill takes from the past: the seeds that failed, an evaluation's evidence, or old runs."""

import glob
import re
from contextlib import suppress
from dataclasses import replace
from datetime import date
from pathlib import Path

from litmus_pipeline.files.finding import natural_order
from litmus_pipeline.files.text import display_path
from litmus_pipeline.model.errors import DamagedError, InputError
from litmus_pipeline.model.hashing import sha256
from litmus_pipeline.model.progress import listener
from litmus_pipeline.model.suite import Suite
from litmus_pipeline.store.frozen import Launch
from litmus_pipeline.store.root import Store
from litmus_pipeline.suites.reading import load_suite

_DATE = re.compile(r"(?<![0-9])((?:19|20)[0-9]{2})([-_./]?)([01][0-9])\2([0-3][0-9])(?![0-9])")


def failed_seeds(store: Store, launch: Launch) -> list[int]:
    """Every seed under which an evaluation of the suite was below a floor. A halt has no rates, so none."""
    suite, seeds = load_suite(Path(launch.suite)).name, set[int]()
    for evaluation in store.evaluations():
        if evaluation.frozen.suite["name"] == suite:
            reasons = (evaluation.document("decision") or {}).get("reasons", [])
            seeds.update(reason["seed"] for reason in reasons if reason["code"] == "below_floor")
    listed = ", ".join(map(str, sorted(seeds))) or "none"
    listener().say(f"Seeds under which an earlier evaluation of {suite} failed: {listed}.")
    return sorted(seeds)


def rejudging(store: Store, launch: Launch, origin: str) -> Launch:
    """The evidence is the origin's, and so is the candidate that it speaks of."""
    frozen = store.open(origin).frozen
    if launch.source is not None or launch.candidate not in (None, frozen.candidate):
        raise InputError(f"The trials and the candidate are those of {origin}. Name no source or candidate.")
    return replace(launch, candidate=frozen.candidate, origin=origin, rejudge=True)


def find_old_runs(store: Store, launch: Launch, pattern: str) -> dict[str, Launch]:
    """An evaluation for each file or folder that an absolute glob matches, by name, oldest first."""
    suite = load_suite(Path(launch.suite))
    if not suite.source:
        raise InputError(f"{display_path(suite.file)} has a `target`. Old runs need a suite with a `source`.")
    own_files = [suite.file, *([suite.folder / suite.manifest.path] if suite.manifest else [])]
    found = [Path(pattern)] if Path(pattern).exists() else map(Path, glob.glob(pattern, recursive=True))  # noqa: PTH207
    paths = [path for path in found if path.resolve() not in [file.resolve() for file in own_files]]
    if not paths:
        raise InputError(
            f"{display_path(Path(pattern))}: nothing matches. Give a glob such as 'runs/*.jsonl'."
        )
    # What the glob leaves open tells one run from another.
    fixed = next((at for at, part in enumerate(Path(pattern).parts) if set("*?") & set(part)), -1)
    dated = sorted(
        ((_date_of(path, fixed), path) for path in paths), key=lambda run: (run[0], natural_order(run[1]))
    )
    launches: dict[str, Launch] = {}
    for day, path in dated:
        name = _name_of(suite, day, path, fixed)
        if name in launches or _has_another_source(store, name, path):
            name += f"-{sha256(str(path))[:8]}"
        launches[name] = replace(launch, source=str(path), date=day)
    return launches


def _date_of(path: Path, fixed: int) -> str:
    """The last date in the path or, with none, the day on which it was last changed."""
    for year, _, month, day in reversed(_DATE.findall("/".join(path.parts[fixed:]))):
        with suppress(ValueError):
            return date(int(year), int(month), int(day)).isoformat()
    return date.fromtimestamp(path.lstat().st_mtime).isoformat()


def _name_of(suite: Suite, day: str, path: Path, fixed: int) -> str:
    label = re.sub(r"(\.[A-Za-z]+)+$", "", _DATE.sub("", "/".join(path.parts[fixed:])))
    label = re.sub(r"[^A-Za-z0-9]+", "-", label)[-60:].strip("-")
    return ".".join(filter(None, [suite.name[:110], day, label]))


def _has_another_source(store: Store, name: str, path: Path) -> bool:
    """Two runs must never share an evaluation."""
    try:
        launch = evaluation.document("launch") if (evaluation := store.find(name)) else None
    except DamagedError:
        return False  # running it will say so
    return launch is not None and launch["source"] != str(path)
