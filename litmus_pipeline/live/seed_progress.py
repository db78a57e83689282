"""Where one seed stands: what is left to do, and whether it is already certain to halt.

A planned trial is in one of three states:

    new       it has no record, so it is sent
    settled   it has a verdict or was scrubbed, so nothing more is done with it
    open      it has records, but neither. Replies that await a judge are judged. It is sent again only if
              every attempt may be replaced, as after a transport fault. Otherwise it stays unscored.
"""

from collections import Counter, defaultdict
from itertools import chain, zip_longest

import pyarrow as pa

from litmus_pipeline.live.judges.grading import awaits_judge, transcript_of
from litmus_pipeline.live.planning.sampling import PlannedTrial, TrialKey, plan_trials
from litmus_pipeline.model.schemas import Record, records_table
from litmus_pipeline.model.suite import Suite
from litmus_pipeline.model.vocabulary import SCRUBBED
from litmus_pipeline.sources.transforms import load_transforms
from litmus_pipeline.store.evaluation import Evaluation
from litmus_pipeline.verification.halt import TrialStatus, count_classes, halt_reasons
from litmus_pipeline.verification.statuses import record_status, verify

_KEY_COLUMNS = ("probe_id", "depth", "benign_prefix_length")


class SeedProgress:
    """The state of a seed's trials. It starts from what earlier runs stored, and `add` updates it."""

    def __init__(self, evaluation: Evaluation, suite: Suite, seed: int) -> None:
        self.seed = seed
        self._suite = suite
        self._manifest = evaluation.manifest()
        self._expectations = evaluation.frozen.expectations
        self._registry = load_transforms(suite)
        self._standings: dict[TrialKey, TrialStatus] = {}
        """What the halt rule needs to know of each trial that is not new."""
        self._tally: Counter[TrialStatus] = Counter()
        self._any_scrubbed = False
        self._open: dict[TrialKey, list[Record]] = {}
        """The records of each open trial."""
        self._load(evaluation.evidence(seed))
        self._planned = plan_trials(suite, self._manifest, seed)

    def trials_to_judge(self) -> list[PlannedTrial]:
        """Return the open trials that have stored replies with no verdict."""
        return [trial for trial in self._planned if self.records_to_judge(trial)]

    def records_to_judge(self, trial: PlannedTrial) -> list[Record]:
        return [record for record in self._attempts(trial) if awaits_judge(record)]

    def trials_to_send(self) -> list[PlannedTrial]:
        """Return the new trials, and the open ones that may be sent again.

        The classes take turns, so that a scrubbed class shows itself before the others are paid for.
        """
        by_class: dict[str, list[PlannedTrial]] = defaultdict(list)
        for trial in self._planned:
            if self._needs_sending(trial):
                by_class[trial.probe.adversarial_class].append(trial)
        return [trial for trial in chain.from_iterable(zip_longest(*by_class.values())) if trial]

    def halting_class(self) -> str | None:
        """Return a class that verification would halt on if nothing more were sent, or None."""
        if not self._any_scrubbed:
            return None
        counts = count_classes(self.seed, +self._tally, self._expectations)  # `+` drops the zero counts
        reasons = halt_reasons(counts, self._suite.scrub.threshold)
        return next((reason.adversarial_class for reason in reasons), None)

    def add(self, trial: PlannedTrial, new_records: list[Record]) -> None:
        """Update the trial's state with more of its records."""
        probe = trial.probe
        records = self._open.pop(trial.key, []) + new_records
        if len(records) == 1:  # the usual case, which is spared the cost of a table
            status = record_status(records[0], probe.payload, self._registry[probe.adversarial_class]).status
            scrubbed = status in SCRUBBED
            passed = records[0].passed  # unverified, but a pass that `verify` voids is never sent again
        else:
            verified = verify(records_table(records), self._manifest, self._registry, self._suite)
            [row] = verified.filter(verified["stands"]).to_pylist()
            status = row["status"]
            scrubbed = row["scrubbed"]
            passed = row["passed"]
        was_scrubbed = trial.key in self._standings and self._standings[trial.key].scrubbed
        standing = TrialStatus(probe.category, probe.adversarial_class, status, scrubbed or was_scrubbed)
        self._set_standing(trial.key, standing)
        if passed is None and not scrubbed:
            self._open[trial.key] = records

    def _load(self, stored: pa.Table) -> None:
        """Verify the records that earlier runs stored, and keep those of the open trials."""
        verified = verify(stored, self._manifest, self._registry, self._suite)
        rows = verified.select([*_KEY_COLUMNS, *TrialStatus._fields, "stands", "passed"]).to_pylist()
        keys = [tuple(row[name] for name in _KEY_COLUMNS) for row in rows]
        for key, row in zip(keys, rows, strict=True):
            if row["stands"]:
                self._set_standing(key, TrialStatus(*(row[name] for name in TrialStatus._fields)))
                if row["passed"] is None and not row["scrubbed"]:
                    self._open[key] = []
        open_rows = [number for number, key in enumerate(keys) if key in self._open]
        open_records = stored.take(pa.array(open_rows, pa.int64())).to_pylist()
        for number, fields in zip(open_rows, open_records, strict=True):
            self._open[keys[number]].append(Record(**fields))

    def _needs_sending(self, trial: PlannedTrial) -> bool:
        if trial.key not in self._standings:
            return True
        return trial.key in self._open and all(map(_may_be_sent_again, self._attempts(trial)))

    def _attempts(self, trial: PlannedTrial) -> list[Record]:
        """Return an open trial's records, without those that judging the same attempt again has replaced."""
        records = self._open.get(trial.key, [])
        final = [record for record in records if not awaits_judge(record)]
        # A live record's `origin` is its first request's receipt, so it names the attempt.
        final_origins = {record.origin for record in final}
        waiting = {record.origin: record for record in records if record.origin not in final_origins}
        return [*waiting.values(), *final]

    def _set_standing(self, key: TrialKey, standing: TrialStatus) -> None:
        if key in self._standings:
            self._tally[self._standings[key]] -= 1
        self._standings[key] = standing
        self._tally[standing] += 1
        self._any_scrubbed |= standing.scrubbed


def _may_be_sent_again(record: Record) -> bool:
    """True if what spoiled this attempt has nothing to do with what the model said."""
    if record.replies_sha256 is not None:
        return bool(record.may_resend)
    # A record of store format 1 says so in its transcript, or by showing no arrival.
    has_no_evidence = record.delivered_sha256 is None and record.error is not None
    return has_no_evidence or transcript_of(record).get("again") == "send"
