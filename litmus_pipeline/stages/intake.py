"""Taking a recorded source into the store: all of its seeds in one pass, and all of it or none."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa

from litmus_pipeline.files.finding import NoFilesError, fingerprint
from litmus_pipeline.model.errors import InputError, quoted
from litmus_pipeline.model.progress import listener
from litmus_pipeline.model.suite import Suite
from litmus_pipeline.sources import resuming
from litmus_pipeline.sources.opening import open_source, source_files
from litmus_pipeline.sources.reader import Reader, SourceSummary
from litmus_pipeline.stages.gate_decision import current_decision
from litmus_pipeline.stages.notes import model_of, notes_of
from litmus_pipeline.stages.rejudging import StoredEvidence, is_note_on, origin_of
from litmus_pipeline.store.evaluation import Evaluation
from litmus_pipeline.store.frozen import Launch
from litmus_pipeline.store.root import Store
from litmus_pipeline.store.staging import Staging, check_seed_count
from litmus_pipeline.verification.completeness import Expectations, first_surplus

_TRIAL = ["probe_id", "depth", "benign_prefix_length", "origin", "line"]


@dataclass(frozen=True)
class Intake:
    """A source that has been read to its end, and is not in the store yet."""

    spool: Staging
    account: SourceSummary
    fingerprint: str


def is_recorded(suite: Suite, launch: Launch) -> bool:
    return suite.source is not None or launch.rejudge


def locate(store: Store, suite: Suite, launch: Launch, manifest: pa.Table | None) -> tuple[Reader, str]:
    """The source's reader, and a mark that changes whenever the source does."""
    if launch.rejudge:
        stored = StoredEvidence(store, launch.origin or "", suite, manifest)
        return stored, stored.fingerprint
    assert suite.source and launch.date
    files = source_files(suite, suite.source, launch.source, launch.date)
    if not files:
        listener().say(f"The source has no files for {launch.date}.")
    return open_source(suite, suite.source, files, manifest), fingerprint(files)


@contextmanager
def spooled(reader: Reader, mark: str) -> Iterator[Intake]:
    with TemporaryDirectory(prefix="litmus-") as scratch:
        spool, count = Staging(Path(scratch)), 0
        listener().step("Reading the trials")
        for batch in reader.batches():
            spool.add(batch)
            listener().step("Reading the trials", count := count + len(batch))
        spool.flush()
        yield Intake(spool, reader.account(), mark)


def take_in(
    store: Store, evaluation: Evaluation, suite: Suite, launch: Launch, seed: int | None = None
) -> None:
    """Add whatever the source has gained since it was last read, or the store has lost of one seed or of all.

    A source that cannot be read leaves the evaluation stale, unless it is absent and so has gained nothing.
    """
    if launch.rejudge and not origin_of(store, evaluation):
        raise InputError(
            f"The evaluation {launch.origin} that {evaluation.name} was made from is gone, and no other of "
            "that name can stand for it. Restore it, or start a new evaluation."
        )
    with evaluation.lock("intake"):
        try:
            reader, mark = locate(store, suite, launch, evaluation.manifest())
        except InputError as error:
            if not (launch.rejudge or isinstance(error, NoFilesError)):
                evaluation.begin_intake()
            raise
        if _was_decided_in_format_1(store, evaluation, mark):
            evaluation.finish_intake(mark, evaluation.seeds())
        if evaluation.holds_source(mark, seed):
            return
        evaluation.begin_intake()
        with spooled(reader, mark) as intake:
            if suite.source and not launch.rejudge:
                stored = (_stored(evaluation, each, resuming.COLUMNS) for each in evaluation.seeds())
                read = (intake.spool.table(each, resuming.COLUMNS) for each in intake.spool.seeds())
                resuming.check_resumed(suite.source, stored, read)
            refuse_surplus(intake, evaluation.frozen.expectations, evaluation)
            commit(evaluation, intake)


def _was_decided_in_format_1(store: Store, evaluation: Evaluation, mark: str) -> bool:
    """Whether an earlier release read this same source, and its decision shows that nothing is lost.

    Such an evaluation keeps its decision, so today's readers must not add their own account of its trials.
    """
    return (
        evaluation.intake_is_of_format_1()
        and evaluation.last_intake() == mark
        and current_decision(store, evaluation.name).decision != "stale"
    )


def _stored(evaluation: Evaluation, seed: int, columns: list[str]) -> pa.Table:
    return evaluation.delivered(seed).surviving().table(columns)


def commit(evaluation: Evaluation, intake: Intake) -> None:
    then, now = model_of(evaluation), intake.account.model
    if then and now and then != now:
        raise InputError(
            f"These are trials of {quoted(now)}, but {evaluation.name} judges {quoted(then)}. "
            "Start a new evaluation."
        )
    notes = notes_of(evaluation)
    if (new := [note for note in intake.account.notes if note not in notes]) or (now and not then):
        if origin := evaluation.frozen.origin:  # its decision may have changed
            kept = (note for note in notes if not is_note_on(origin, note))
            notes, new = intake.account.notes, [note for note in kept if note not in intake.account.notes]
        evaluation.write_document("notes", {"notes": [*notes, *new], "model": then or now})
    check_seed_count(len(intake.account.planned_seeds))
    evaluation.add_seeds(intake.account.planned_seeds)
    evaluation.add_source(intake.spool, intake.fingerprint)


def refuse_surplus(intake: Intake, expectations: Expectations, evaluation: Evaluation | None = None) -> None:
    for seed in intake.spool.seeds():
        stored = [_stored(evaluation, seed, _TRIAL)] if evaluation else []
        records = pa.concat_tables([*stored, intake.spool.table(seed, _TRIAL)])
        if surplus := first_surplus(records, intake.account.manifest, expectations):
            record, expected = records.slice(surplus[0], 1).to_pylist()[0], expectations[surplus[1]]
            limit = "one for each probe" if expected.one_per_probe else expected.trials
            raise InputError(
                f"{record['origin']}{f', line {line}' if (line := record['line']) else ''}: seed {seed} has "
                f"more trials of {surplus[1]} than the suite expects ({limit}). Extra trials would dilute a "
                "failure: give them a seed of their own, or set the category's `trials` before running."
            )
