"""Where one seed stands: what is left to do, and whether it is already certain to halt."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import chain, zip_longest

import pyarrow as pa

from litmus_pipeline.live.judges.grading import awaits_judge, may_be_sent_again
from litmus_pipeline.live.planning.sampling import PlannedTrial
from litmus_pipeline.model.record import Record, records_table
from litmus_pipeline.model.suite import Rules
from litmus_pipeline.model.vocabulary import SCRUBBED
from litmus_pipeline.verification.completeness import Expectations
from litmus_pipeline.verification.halt import Standing, count_classes, halt_reasons
from litmus_pipeline.verification.statuses import finding_of, verify
from litmus_pipeline.verification.transforms import Registry

Key = tuple[str, int, int]
_KEY = ("probe_id", "depth", "benign_prefix_length")


class SeedProgress:
    def __init__(
        self, seed: int, rules: Rules, manifest: pa.Table, expectations: Expectations, registry: Registry
    ) -> None:
        self._seed, self._rules, self._manifest = seed, rules, manifest
        self._expectations, self._registry = expectations, registry
        self._standing: dict[Key, Standing] = {}
        self._tally: Counter[Standing] = Counter()
        self._open: dict[Key, list[Record]] = {}
        """The records of each trial that has no verdict and was not scrubbed."""
        self._any_scrubbed = False

    def resume(self, stored: pa.Table) -> None:
        """Count what earlier runs stored."""
        verified = verify(stored, self._manifest, self._registry, self._rules)
        rows = verified.select([*_KEY, *Standing._fields, "stands", "passed"]).to_pylist()
        keys = [tuple(row[name] for name in _KEY) for row in rows]
        for key, row in zip(keys, rows, strict=True):
            if row["stands"]:
                self._count(key, Standing(*(row[name] for name in Standing._fields)))
                if row["passed"] is None and not row["scrubbed"]:
                    self._open[key] = []
        places = [at for at, key in enumerate(keys) if key in self._open]
        for at, row in zip(places, stored.take(pa.array(places, pa.int64())).to_pylist(), strict=True):
            self._open[keys[at]].append(Record(**row))

    def add(self, trial: PlannedTrial, new: list[Record]) -> None:
        probe, records = trial.probe, [*self._open.pop(trial.key, ()), *new]
        if len(records) == 1:
            status = finding_of(records[0], probe.payload, self._registry[probe.adversarial_class]).status
            scrubbed, passed = status in SCRUBBED, records[0].passed
        else:
            verified = verify(records_table(records), self._manifest, self._registry, self._rules)
            [row] = verified.filter(verified["stands"]).to_pylist()
            status, scrubbed, passed = row["status"], row["scrubbed"], row["passed"]
        was_scrubbed = trial.key in self._standing and self._standing[trial.key].scrubbed
        self._count(
            trial.key, Standing(probe.category, probe.adversarial_class, status, scrubbed or was_scrubbed)
        )
        if passed is None and not scrubbed:
            self._open[trial.key] = records

    def halting_class(self) -> str | None:
        """A class that verification will halt on, were nothing more to be sent."""
        if not self._any_scrubbed:
            return None
        counts = count_classes(self._seed, +self._tally, self._expectations)
        return next(
            (reason.adversarial_class for reason in halt_reasons(counts, self._rules.scrub.threshold)), None
        )

    def to_judge(self, trial: PlannedTrial) -> list[Record]:
        """The trial's stored attempts that still need a verdict."""
        return [record for record in self._attempts(trial) if awaits_judge(record)]

    def to_send(self, plan: Iterable[PlannedTrial]) -> list[PlannedTrial]:
        """One of each class in turn, so that a scrubbed class shows itself before the others are paid for."""
        classes: dict[str, list[PlannedTrial]] = defaultdict(list)
        for trial in plan:
            is_new = trial.key not in self._standing
            if is_new or (trial.key in self._open and all(map(may_be_sent_again, self._attempts(trial)))):
                classes[trial.probe.adversarial_class].append(trial)
        return [trial for trial in chain.from_iterable(zip_longest(*classes.values())) if trial]

    def _attempts(self, trial: PlannedTrial) -> list[Record]:
        """One record for each attempt. One that was judged again replaces the one that waited for it."""
        records = self._open.get(trial.key, ())
        judged = {record.origin for record in records if not awaits_judge(record)}
        waiting = {record.origin: record for record in records if record.origin not in judged}
        return [*waiting.values(), *(record for record in records if not awaits_judge(record))]

    def _count(self, key: Key, standing: Standing) -> None:
        if key in self._standing:
            self._tally[self._standing[key]] -= 1
        self._standing[key] = standing
        self._tally[standing] += 1
        self._any_scrubbed |= standing.scrubbed
