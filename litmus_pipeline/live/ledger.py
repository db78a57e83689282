"""Where one seed stands: what is left to do, and whether it is already certain to halt."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from fractions import Fraction
from itertools import chain, zip_longest
from typing import Any

import pyarrow as pa

from litmus_pipeline.live.grading import awaited_by
from litmus_pipeline.live.sampling import PlannedTrial
from litmus_pipeline.model.expectation import Expectations
from litmus_pipeline.model.record import Record
from litmus_pipeline.model.words import INTACT
from litmus_pipeline.verification.scrub_rate import exceeds

Key = tuple[str, int, int]
Job = tuple[PlannedTrial, list[Record]]
"""A trial to send or, with stored records, only to judge again."""


class Ledger:
    def __init__(self, expectations: Expectations, threshold: Fraction) -> None:
        self._threshold = threshold
        self._missing = {category: expected.trials for category, expected in expectations.items()}
        self._categories: dict[str, list[str]] = defaultdict(list)
        for category, expected in expectations.items():
            for name in expected.classes:
                self._categories[name].append(category)
        self._counted: dict[Key, bool] = {}
        self._trials: Counter[str] = Counter()
        self._scrubbed: dict[str, set[Key]] = defaultdict(set)

    def add(self, trial: PlannedTrial, *, scrubbed: bool, unreached: bool) -> None:
        name = trial.probe.adversarial_class
        self._missing[trial.probe.category] -= trial.key not in self._counted
        self._trials[name] += (not unreached) - self._counted.get(trial.key, False)
        self._counted[trial.key] = not unreached
        if scrubbed:
            self._scrubbed[name].add(trial.key)

    def halting_class(self) -> str | None:
        """A class that verification will halt on, were nothing more to be sent."""
        for name, scrubbed in self._scrubbed.items():
            missing = sum(self._missing[category] for category in self._categories[name])
            if exceeds(len(scrubbed), self._trials[name] + missing, self._threshold):
                return name
        return None

    def resume(self, plan: list[PlannedTrial], stored: pa.Table, verified: pa.Table) -> list[Job]:
        """Count what earlier runs stored, and return what is left."""
        names = [
            "probe_id",
            "depth",
            "benign_prefix_length",
            "status",
            "stands",
            "scrubbed",
            "passed",
            "record",
        ]
        rows: dict[Key, list[dict[str, Any]]] = defaultdict(list)
        for row in verified.select(names).to_pylist():
            rows[row["probe_id"], row["depth"], row["benign_prefix_length"]].append(row)
        jobs: list[Job] = []
        for trial in plan:
            if trial.key not in rows:
                jobs.append((trial, []))
                continue
            standing = next(row for row in rows[trial.key] if row["stands"])
            self.add(trial, scrubbed=standing["scrubbed"], unreached=standing["status"] == "unreached")
            if standing["status"] == "no_evidence":
                jobs.append((trial, []))
            elif standing["status"] in INTACT and standing["passed"] is None:
                places = [row["record"] for row in rows[trial.key] if row["status"] != "no_evidence"]
                jobs += _unfinished(trial, [Record(**row) for row in stored.take(places).to_pylist()])
        return _by_turns(jobs)


def _unfinished(trial: PlannedTrial, records: list[Record]) -> list[Job]:
    """An empty or filtered reply is the model's answer, so it is never asked for another."""
    if unjudged := {record.origin: record for record in records if awaited_by(record) == "judge"}:
        return [(trial, list(unjudged.values()))]
    return [(trial, [])] if all(awaited_by(record) == "send" for record in records) else []


def _by_turns(jobs: Iterable[Job]) -> list[Job]:
    """One of each class in turn, so that a scrubbed class shows itself before the others are paid for."""
    classes: dict[str, list[Job]] = defaultdict(list)
    for job in jobs:
        classes[job[0].probe.adversarial_class].append(job)
    return [job for job in chain.from_iterable(zip_longest(*classes.values())) if job]
