"""The backfill that makes one dated evaluation of each old run of a benchmark. This is `backfill --each`."""

import glob
import re
from contextlib import suppress
from dataclasses import replace
from datetime import date
from pathlib import Path

import dagster as dg
from pydantic import Field

from litmus_pipeline.files.finding import natural_order
from litmus_pipeline.files.text import display_path
from litmus_pipeline.model.decision import Decision
from litmus_pipeline.model.errors import InputError, LitmusError
from litmus_pipeline.model.hashing import sha256
from litmus_pipeline.model.progress import listener
from litmus_pipeline.model.suite import Suite
from litmus_pipeline.orchestration.in_process import InProcessRunner
from litmus_pipeline.orchestration.namespace import UNPREFIXED, Namespace
from litmus_pipeline.orchestration.notifying import announce_current
from litmus_pipeline.orchestration.resources import StoreResource
from litmus_pipeline.orchestration.supervision import supervise
from litmus_pipeline.reports.markdown import as_markdown
from litmus_pipeline.reports.overviews import OldRun, old_runs_table
from litmus_pipeline.reports.webhook import announce_old_runs, holding_announcements
from litmus_pipeline.stages.nights import find_same_run, known_names, stored_launch
from litmus_pipeline.store import Store
from litmus_pipeline.store.frozen import Launch
from litmus_pipeline.suites.reading import load_suite

_DATE = re.compile(r"(?<![0-9])((?:19|20)[0-9]{2})([-_./]?)([01][0-9])\2([0-3][0-9])(?![0-9])")


class OldRunsConfig(dg.Config):
    suite: str = Field(description="A suite's name or file.")
    each: str = Field(description="A glob, relative to the suite file. Each match is one old run.")
    no_baseline: bool = Field(default=False, description="Go without the suite's baseline.")


def build_old_runs_job(namespace: Namespace) -> dg.JobDefinition:
    @dg.op(
        name=namespace.name("judge_old_runs"),
        out=dg.Out(dg.Nothing),
        required_resource_keys=namespace.resource_keys,
    )
    def judge_old_runs(context: dg.OpExecutionContext, config: OldRunsConfig) -> None:
        with supervise(context):
            suite = namespace.suites(context).find_file(config.suite)
            pattern = str(suite.parent / Path(config.each).expanduser())
            launch = Launch(str(suite), no_baseline=config.no_baseline)
            runs = run_each(context.instance, launch, pattern, namespace.store(context), namespace)
        table = {"evaluations": dg.MetadataValue.md(as_markdown(old_runs_table(runs)))}
        if errors := sum(isinstance(run.result, LitmusError) for run in runs):
            summary = f"{errors} of {len(runs)} old runs could not be judged."
            raise dg.Failure(summary, table, allow_retries=False)
        context.add_output_metadata(table)

    @dg.job(name=namespace.name("backfill_old_runs"), executor_def=dg.in_process_executor)
    def backfill_old_runs() -> None:
        """Make one dated evaluation of each old run. The step's output has a table of their decisions."""
        judge_old_runs()

    return backfill_old_runs


def run_each(
    instance: dg.DagsterInstance,
    launch: Launch,
    pattern: str,
    store: StoreResource | None = None,
    namespace: Namespace = UNPREFIXED,
) -> list[OldRun]:
    """Judge each old run that the glob matches. One that cannot be judged does not stop the rest.

    All run in this process, since judging a recorded run takes less time than starting another.
    The webhook gets one summary, since an old night is no news.
    """
    store = store or StoreResource()
    opened = store.open()
    suite = load_suite(Path(launch.suite))
    launches = find_old_runs(opened, launch, pattern)
    runner = InProcessRunner(instance, store, namespace)
    runs = []
    with holding_announcements():
        for number, (name, its_launch) in enumerate(launches.items(), 1):
            listener().say(f"Old run {number} of {len(launches)}: {name}")
            runs.append(OldRun(name, its_launch, _judge(runner, opened, name, its_launch)))
    announce_old_runs(opened, suite, runs)
    return runs


def _judge(runner: InProcessRunner, store: Store, name: str, launch: Launch) -> Decision | LitmusError | None:
    """Run or resume the evaluation, and return its decision or error. None if it was pruned."""
    try:
        if store.is_pruned(name):
            listener().say(f"{name} was pruned, and is not judged again.")
            return None
        evaluation = store.find(name)
        if evaluation and evaluation.document("launch"):  # a night keeps the path and the baseline it had
            no_baseline = launch.no_baseline and not evaluation.frozen.baseline
            launch = replace(launch, source=evaluation.launch().source, no_baseline=no_baseline)
        return runner.run(launch, name)
    except LitmusError as error:
        with suppress(LitmusError):  # the error may have undone an admit that was posted
            announce_current(store, name)
        return error


def find_old_runs(store: Store, launch: Launch, pattern: str) -> dict[str, Launch]:
    """Return a name and a launch for each file or folder that an absolute glob matches, oldest first."""
    suite = load_suite(Path(launch.suite))
    if not suite.source:
        raise InputError(f"{display_path(suite.file)} has a `target`. Old runs need a suite with a `source`.")
    days = {path: _date_of(path, pattern) for path in _matches(suite, pattern)}
    stored = known_names(store)
    launches: dict[str, Launch] = {}
    for path in sorted(days, key=lambda path: (days[path], natural_order(path))):
        its_launch = replace(launch, source=str(path), date=days[path])
        name = find_same_run(store, suite, its_launch, stored)
        if name is None:
            name = _evaluation_name(suite, days[path], _varying_part(path, pattern))
            while name in launches or _is_taken(store, name, path):  # two runs must never share one
                name += f"-{sha256(str(path))[:8]}"
        launches.setdefault(name, its_launch)
    return launches


def _matches(suite: Suite, pattern: str) -> list[Path]:
    """Return what the glob matches, apart from the suite's own file, manifest and labels."""
    own_files = [file.resolve() for file in (suite.file, *suite.label_files())]
    if suite.manifest:
        own_files.append((suite.folder / suite.manifest.path).resolve())
    names = [pattern] if Path(pattern).exists() else glob.glob(pattern, recursive=True)  # noqa: PTH207
    paths = [path for path in map(Path, names) if path.resolve() not in own_files]
    if not paths:
        raise InputError(
            f"{display_path(Path(pattern))}: nothing matches. Give a glob such as 'runs/*.jsonl'."
        )
    return paths


def _varying_part(path: Path, pattern: str) -> str:
    """Return the path from the glob's first wildcard on, which is what tells one run from another."""
    for position, part in enumerate(Path(pattern).parts):
        if "*" in part or "?" in part:
            return "/".join(path.parts[position:])
    return path.parts[-1]


def _date_of(path: Path, pattern: str) -> str:
    """Return the last date in the path's varying part or, with none, the day on which it was last changed."""
    for year, _, month, day in reversed(_DATE.findall(_varying_part(path, pattern))):
        with suppress(ValueError):
            return date(int(year), int(month), int(day)).isoformat()
    return date.fromtimestamp(path.lstat().st_mtime).isoformat()


def _evaluation_name(suite: Suite, day: str, varying_part: str) -> str:
    """Return `<suite>.<day>`, followed by what is left of the path without its dates and suffixes."""
    label = re.sub(r"(\.[A-Za-z]+)+$", "", _DATE.sub("", varying_part))
    label = re.sub(r"[^A-Za-z0-9]+", "-", label)[-60:].strip("-")
    return ".".join(filter(None, [suite.name[:110], day, label]))


def _is_taken(store: Store, name: str, path: Path) -> bool:
    """True if the name was pruned, or its evaluation reads another path."""
    launch = stored_launch(store, name)
    return store.is_pruned(name) or (launch is not None and launch.source != str(path))
