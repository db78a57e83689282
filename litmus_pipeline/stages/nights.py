"""Finding the evaluation that has judged a night's files, so that a schedule and a backfill share it."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from litmus_pipeline.files.finding import fingerprint
from litmus_pipeline.model.errors import DamagedError, LitmusError
from litmus_pipeline.model.progress import Listener, listening
from litmus_pipeline.model.suite import Suite
from litmus_pipeline.sources.reading import source_files
from litmus_pipeline.stages.intake import locate_source, stage_source
from litmus_pipeline.store import Store
from litmus_pipeline.store.evaluation import Evaluation
from litmus_pipeline.store.frozen import Launch
from litmus_pipeline.suites.freezing import refuse_changed_suite
from litmus_pipeline.suites.reading import read_suite_manifest

_TRIAL_COLUMNS = ["probe_id", "depth", "benign_prefix_length", "delivered_sha256", "passed", "response"]


def night_name(suite: str, label: str) -> str:
    """Return the name of a schedule's evaluation. The label is its date, and perhaps its time."""
    return f"{suite[:180]}.{label}"


def known_names(store: Store) -> list[str]:
    """Return the name of every evaluation, with those that were pruned last."""
    return [*store.names(), *store.tombstones.names()]


def stored_launch(store: Store, name: str) -> Launch | None:
    """Return how the evaluation of this name was last started, even if it was pruned. None if not known."""
    with suppress(DamagedError):  # running it will say so
        if evaluation := store.find(name):
            return evaluation.launch() if evaluation.document("launch") else None
        if tombstone := store.tombstones.find(name):
            return tombstone.launch
    return None


def find_same_run(store: Store, suite: Suite, launch: Launch, names: Iterable[str]) -> str | None:
    """Return the first evaluation named, pruned or not, of the launch's day, suite, candidate and files."""
    night = night_name(suite.name, launch.date or "")
    for name in names:
        with suppress(LitmusError):  # what cannot be read is not known to be the same
            if name.startswith(night) and _is_same_run(store, name, suite, launch):
                return name
    return None


def _is_same_run(store: Store, name: str, suite: Suite, launch: Launch) -> bool:
    its_launch = stored_launch(store, name)
    if its_launch is None or its_launch.origin or its_launch.candidate != launch.candidate:
        return False
    if Path(its_launch.suite).resolve() != suite.file.resolve():
        return False
    files, its_files = ({file.resolve() for file in _files(suite, each)} for each in (launch, its_launch))
    if not files or files != its_files:
        return False
    evaluation = store.find(name)
    if evaluation is None:  # it was pruned, so no more can be compared
        return True
    if evaluation.frozen.no_baseline > launch.no_baseline:
        return False
    refuse_changed_suite(evaluation, suite)
    with listening(_Silent()):  # the run itself gives the warnings
        manifest = read_suite_manifest(suite)
        if manifest is not None and not manifest.equals(evaluation.manifest()):
            return False
        is_unchanged = evaluation.intake.fingerprint() == fingerprint(_files(suite, its_launch))
        return is_unchanged or _has_only_grown(store, evaluation, suite)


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


def _rows(table: pa.Table) -> Counter[tuple[object, ...]]:
    return Counter(zip(*table.to_pydict().values(), strict=True))


def _files(suite: Suite, launch: Launch) -> list[Path]:
    return source_files(suite, suite.source, launch.source, launch.date or "") if suite.source else []


class _Silent(Listener):
    def say(self, message: str) -> None:
        pass
