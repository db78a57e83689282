"""Storing trials that were already run. A source is read once for all its seeds, and counts only whole."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa

from litmus_pipeline.files.finding import NoFilesError, fingerprint
from litmus_pipeline.files.threads import two_at_a_time
from litmus_pipeline.model.decision import Decision
from litmus_pipeline.model.errors import InputError, LitmusError, quoted
from litmus_pipeline.model.progress import listener
from litmus_pipeline.model.suite import Suite
from litmus_pipeline.sources import SourceReader, SourceSummary
from litmus_pipeline.sources.reading import RESUME_COLUMNS, open_source, refuse_moved_trials, source_files
from litmus_pipeline.stages.evidence_age import note_evidence_time
from litmus_pipeline.stages.gate_decision import current_decision
from litmus_pipeline.stages.rejudging import OriginReader, find_origin, has_gained_trials, is_origin_note
from litmus_pipeline.store import Store
from litmus_pipeline.store.evaluation import Evaluation
from litmus_pipeline.store.frozen import Launch
from litmus_pipeline.store.intake import Staging, check_seed_count
from litmus_pipeline.suites.reading import load_suite
from litmus_pipeline.verification.completeness import Expectations, first_surplus
from litmus_pipeline.verification.statuses import probe_positions

_TRIAL_AND_PLACE = ["probe_id", "depth", "benign_prefix_length", "origin", "line"]


@dataclass(frozen=True)
class StagedSource:
    """A source that has been read to its end, and is not in the store yet."""

    trials: Staging
    summary: SourceSummary
    fingerprint: str

    def judges(self) -> dict[str, list[str]]:
        """Return who gave the verdicts of each category."""
        manifest = self.summary.manifest
        found = defaultdict(set)
        for seed in self.trials.seeds():
            records = self.trials.table(seed, ["probe_id", "judge", "passed"])
            records = records.append_column(
                "category", manifest["category"].take(probe_positions(records, manifest))
            )
            judged = records.filter(records["passed"].is_valid())
            for row in judged.group_by(["category", "judge"]).aggregate([]).to_pylist():
                found[row["category"]].add(row["judge"])
        return {category: sorted(judges) for category, judges in found.items()}


def is_recorded(suite: Suite, launch: Launch) -> bool:
    """True if the trials come from files or from an earlier evaluation, and are not run now."""
    return suite.source is not None or launch.rejudge


def take_in_source(
    store: Store, evaluation: Evaluation, suite: Suite, launch: Launch, seed: int | None = None
) -> None:
    """Resume an evaluation of recorded trials: read its source again, and add the records that it lacks.

    1. Stop if the source is unchanged, and the store still has the files of `seed` (by default, of all).
       A rejudge goes on if a reply has no verdict, which its judge may give this time.
    2. Read the whole source. If that fails the evaluation is stale, unless the source is simply absent.
    3. Refuse logs whose trials have moved or gone, more trials than the suite expects, and another model.
    4. Add the new records. An edited one joins its old version, and the worse of the two stands.
    """
    if launch.rejudge and not find_origin(store, evaluation):
        raise InputError(
            f"The evaluation {launch.origin} that {evaluation.name} was made from is gone, and no other of "
            "that name can stand for it. Restore it, or start a new evaluation."
        )
    with evaluation.lock("intake"):
        try:
            reader, source_fingerprint = locate_source(
                store, evaluation.name, suite, launch, evaluation.manifest()
            )
        except InputError as error:
            if not (launch.rejudge or isinstance(error, NoFilesError)):
                evaluation.intake.begin()
            raise
        if _was_decided_in_format_1(store, evaluation, source_fingerprint):
            evaluation.intake.finish(source_fingerprint, evaluation.seeds())
        may_gain_verdicts = launch.rejudge and seed is None and _has_unjudged_records(evaluation)
        if evaluation.intake.is_complete(source_fingerprint, seed) and not may_gain_verdicts:
            return
        evaluation.intake.begin()
        with stage_source(reader, source_fingerprint) as source:
            if suite.source and not launch.rejudge:
                stored = (_stored_records(evaluation, each, RESUME_COLUMNS) for each in evaluation.seeds())
                read = (source.trials.table(each, RESUME_COLUMNS) for each in source.trials.seeds())
                refuse_moved_trials(suite.source, stored, read)
            refuse_extra_trials(source, evaluation.frozen.expectations, evaluation)
            store_source(evaluation, source)


def locate_source(
    store: Store, name: str, suite: Suite, launch: Launch, manifest: pa.Table | None
) -> tuple[SourceReader, str]:
    """Return the reader of an evaluation's source, and a fingerprint that changes when the source does."""
    if launch.rejudge:
        reader = OriginReader(store, launch.origin or "", suite, manifest, name)
        return reader, reader.fingerprint
    assert suite.source and launch.date
    files = source_files(suite, suite.source, launch.source, launch.date)
    if not files:
        listener().say(f"The source has no files for {launch.date}.")
    return open_source(suite, suite.source, files, manifest), fingerprint(files)


@contextmanager
def stage_source(reader: SourceReader, source_fingerprint: str) -> Iterator[StagedSource]:
    """Read the whole source into scratch files, which last until the block ends."""
    with TemporaryDirectory(prefix="litmus-") as scratch:
        trials = Staging(Path(scratch))
        trials.fill(_with_progress(reader.batches()))
        yield StagedSource(trials, reader.summary(), source_fingerprint)


def _with_progress(batches: Iterable[pa.Table]) -> Iterator[pa.Table]:
    count = 0
    listener().step("Reading the trials")
    for batch in batches:
        yield batch
        count += len(batch)
        listener().step("Reading the trials", count)


def refuse_extra_trials(
    source: StagedSource, expectations: Expectations, evaluation: Evaluation | None = None
) -> None:
    """Refuse a source that, with what `evaluation` holds, gives a seed more trials than the suite expects."""

    def check_seed(seed: int) -> None:
        records = source.trials.table(seed, _TRIAL_AND_PLACE)
        if evaluation:
            records = pa.concat_tables([_stored_records(evaluation, seed, _TRIAL_AND_PLACE), records])
        if surplus := first_surplus(records, source.summary.manifest, expectations):
            row, category = surplus
            place = records["origin"][row].as_py()
            if line := records["line"][row].as_py():
                place += f", line {line}"
            expected = expectations[category]
            limit = "one for each probe" if expected.one_per_probe else expected.trials
            raise InputError(
                f"{place}: seed {seed} has more trials of {category} than the suite expects ({limit}). Extra "
                "trials would dilute a failure: give them a seed of their own, or set the category's "
                "`trials` before running."
            )

    two_at_a_time(check_seed, source.trials.seeds())


def store_source(evaluation: Evaluation, source: StagedSource) -> None:
    """Add a staged source's records, seeds and notes to the evaluation."""
    known_model = evaluation.model()
    model = source.summary.model
    if known_model and model and known_model != model:
        raise InputError(
            f"These are trials of {quoted(model)}, but {evaluation.name} judges {quoted(known_model)}. "
            "Start a new evaluation."
        )
    has_new_note = not set(source.summary.notes).issubset(evaluation.notes())
    if has_new_note or (model and not known_model):
        notes = _merge_notes(evaluation, source.summary.notes)
        evaluation.write_document("notes", {"notes": notes, "model": known_model or model})
    note_evidence_time(evaluation, source.summary.tested)
    check_seed_count(len(source.summary.planned_seeds))
    evaluation.add_seeds(source.summary.planned_seeds)
    evaluation.add_source(source.trials, source.fingerprint)


def unread_evidence_warning(store: Store, decision: Decision) -> str | None:
    """Return a warning if an admit's source or origin has changed since it was read. The admit stands."""
    if not (decision and decision.evaluation):
        return None
    evaluation = store.open(decision.evaluation)
    if _source_has_changed(evaluation):
        return (
            f"The source's files have changed since {evaluation.name} read them. This decision is on the "
            "trials that were stored then. To add what is new, run it again under the same name."
        )
    if _origin_has_changed(store, evaluation):
        return (
            f"{evaluation.frozen.origin} has gained trials since {evaluation.name} judged it again. This "
            "decision is on the trials that it held then. To add what is new, rejudge it again."
        )
    return None


def _source_has_changed(evaluation: Evaluation) -> bool:
    """True if the source's files have changed since they were stored. False if they cannot be found."""
    if "source" not in evaluation.frozen.suite or evaluation.frozen.origin:
        return False
    try:
        launch = evaluation.launch()
        suite = load_suite(Path(launch.suite))
    except LitmusError:
        return False
    if not (suite.source and launch.date):
        return False
    try:
        files = source_files(suite, suite.source, launch.source, launch.date)
        return bool(files) and fingerprint(files) != evaluation.intake.fingerprint()
    except NoFilesError:
        return False
    except (LitmusError, OSError):
        return True


def _origin_has_changed(store: Store, evaluation: Evaluation) -> bool:
    """True if the evaluation is a rejudge, and its origin's trials have changed since it took them."""
    try:
        origin = find_origin(store, evaluation)
        return origin is not None and has_gained_trials(origin, evaluation)
    except LitmusError:
        return False


def _merge_notes(evaluation: Evaluation, new: list[str]) -> list[str]:
    """Return the stored notes with the new ones. A rejudge's note on its origin's decision is replaced."""
    stored = evaluation.notes()
    if origin := evaluation.frozen.origin:
        return new + [note for note in stored if note not in new and not is_origin_note(note, origin)]
    return stored + [note for note in new if note not in stored]


def _was_decided_in_format_1(store: Store, evaluation: Evaluation, source_fingerprint: str) -> bool:
    """True if a release with store format 1 read this same source, and its decision is still current.

    Such an evaluation keeps its decision, so today's readers must not add their own records of its trials.
    """
    return (
        evaluation.intake.is_of_format_1()
        and evaluation.intake.fingerprint() == source_fingerprint
        and current_decision(store, evaluation.name).decision != "stale"
    )


def _has_unjudged_records(evaluation: Evaluation) -> bool:
    doubts = (_stored_records(evaluation, seed, ["doubt"])["doubt"] for seed in evaluation.seeds())
    return any("unjudged" in each.unique().to_pylist() for each in doubts)


def _stored_records(evaluation: Evaluation, seed: int, columns: list[str]) -> pa.Table:
    return evaluation.delivered(seed).surviving().table(columns)
