"""Finding the evaluation that has judged a night's files, so that a schedule and a backfill share it."""

from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa

from litmus_pipeline.files.finding import fingerprint
from litmus_pipeline.model.errors import LitmusError
from litmus_pipeline.model.progress import Listener, listening
from litmus_pipeline.model.suite import Suite
from litmus_pipeline.sources.reading import source_files
from litmus_pipeline.stages.intake import locate_source, stage_source
from litmus_pipeline.store import Store
from litmus_pipeline.store.evaluation import Evaluation
from litmus_pipeline.store.frozen import Launch
from litmus_pipeline.suites.freezing import refuse_changed_suite
from litmus_pipeline.suites.reading import read_suite_manifest

_TRIAL_COLUMNS = ["probe_id", "delivered_sha256", "passed", "response"]


def night_name(suite: str, label: str) -> str:
    """Return the name of a schedule's evaluation. The label is its date, and perhaps its time."""
    return f"{suite[:180]}.{label}"


def find_same_run(store: Store, suite: Suite, launch: Launch, names: Iterable[str]) -> Evaluation | None:
    """Return the first of these evaluations that is of the launch's suite, candidate and files."""
    for name in names:
        try:
            evaluation = store.find(name)
            if evaluation and _is_same_run(store, evaluation, suite, launch):
                return evaluation
        except LitmusError:  # what cannot be read is not known to be the same
            continue
    return None


def reads_same_files(suite: Suite, one: Launch, other: Launch) -> bool:
    """True if both launches would read the same files now, and there are some."""
    try:
        files, others = ({file.resolve() for file in _files(suite, each)} for each in (one, other))
    except LitmusError:
        return False
    return bool(files) and files == others


def is_up_to_date(evaluation: Evaluation, suite: Suite) -> bool:
    """True if the evaluation's files have not changed since it read them whole."""
    return evaluation.intake.fingerprint() == fingerprint(_files(suite, evaluation.launch()))


def _is_same_run(store: Store, evaluation: Evaluation, suite: Suite, launch: Launch) -> bool:
    its_launch = evaluation.launch()
    frozen = evaluation.frozen
    if frozen.origin or frozen.candidate != launch.candidate or frozen.no_baseline > launch.no_baseline:
        return False
    if Path(its_launch.suite).resolve() != suite.file.resolve():
        return False
    if not reads_same_files(suite, its_launch, launch):
        return False
    refuse_changed_suite(evaluation, suite)
    with listening(_Silent()):  # the run itself gives the warnings
        manifest = read_suite_manifest(suite)
        if manifest is not None and not manifest.equals(evaluation.manifest()):
            return False
        return is_up_to_date(evaluation, suite) or _has_only_grown(store, evaluation, suite)


def _has_only_grown(store: Store, evaluation: Evaluation, suite: Suite) -> bool:
    """True if its files still hold each trial that it stored. Otherwise another run has taken their path."""
    located = locate_source(store, evaluation.name, suite, evaluation.launch(), evaluation.manifest())
    with stage_source(*located) as source:
        for seed in evaluation.seeds():
            stored = _rows(evaluation.evidence(seed, _TRIAL_COLUMNS))
            if stored and seed not in source.trials.seeds():
                return False
            if stored and not stored <= _rows(source.trials.table(seed, _TRIAL_COLUMNS)):
                return False
    return True


def _rows(table: pa.Table) -> set[tuple[object, ...]]:
    return set(zip(*table.to_pydict().values(), strict=True))


def _files(suite: Suite, launch: Launch) -> list[Path]:
    return source_files(suite, suite.source, launch.source, launch.date or "") if suite.source else []


class _Silent(Listener):
    def say(self, message: str) -> None:
        pass
