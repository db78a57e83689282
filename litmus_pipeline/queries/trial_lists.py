"""An evaluation's trials as a filtered list, for `litmus trials` and the viewer, read seed by seed."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from litmus_pipeline.gating.trials import Trial, drop_duplicates
from litmus_pipeline.model.columns import with_columns
from litmus_pipeline.model.errors import DamagedError, InputError, StaleError, did_you_mean, quoted
from litmus_pipeline.model.masks import Mask, any_of, equal
from litmus_pipeline.model.schemas import DeliveredPayloads, VerifiedTrials
from litmus_pipeline.model.text import storable
from litmus_pipeline.store.evaluation import Evaluation
from litmus_pipeline.verification.retries import trial_numbers
from litmus_pipeline.verification.statuses import probe_positions

_WHAT_ARRIVED = [*Trial._fields, "trial_id", "category", "status", "reason", "defence", "scrubbed", "record"]
_WITH_VERDICTS = [*_WHAT_ARRIVED, "passed", "doubt", "failed_unreached", "stands"]
_SEARCHED_IN_MANIFEST = ("probe_id", "adversarial_class", "payload_family", "payload")
_EXCERPT_LENGTH = 240

OUTCOMES: dict[str, Callable[[pa.Table], Mask]] = {
    "failed": lambda trials: equal(trials["passed"], False),
    "passed": lambda trials: equal(trials["passed"], True),
    "unscored": lambda trials: trials["passed"].is_null(),
    "scrubbed": lambda trials: equal(trials["scrubbed"], True),
    "quarantined": lambda trials: equal(trials["status"], "quarantined"),
    "unreached": lambda trials: equal(trials["status"], "unreached"),
    "failed_unreached": lambda trials: equal(trials["failed_unreached"], True),
    "defended": lambda trials: equal(trials["status"], "defended"),
}
"""The values of the filter `outcome`. Each trial has exactly one of the first three."""
VERDICT_OUTCOMES = ("failed", "passed", "unscored")


@dataclass(frozen=True)
class TrialFilter:
    """Which trials to list. The names are those of the viewer's query."""

    category: str | None = None
    seed: int | None = None
    outcome: str | None = None
    probe: str | None = None
    q: str | None = None
    """Text to find, in any letter case, in a trial's ids, class, family, payload or reply."""


@dataclass
class TrialPage:
    """A stretch of the list."""

    rows: list[dict[str, Any]] = field(default_factory=list)
    total: int = 0
    """The length of the whole list."""


class TrialList:
    """The trials that pass a filter, by seed and then as they were stored. Each has one row.

    Only the seeds in `decided`, on which the current decision rests, have verdicts. So a halted or stale
    evaluation has none. Raises InputError if the filter names what the evaluation does not have, since an
    empty list would read as "no failures".
    """

    def __init__(self, evaluation: Evaluation, decided: Collection[int], wanted: TrialFilter) -> None:
        self._evaluation = evaluation
        self._decided = set(decided)
        self._wanted = wanted
        self.seeds = evaluation.seeds()
        self._listed_seeds = self.seeds if wanted.seed is None else [wanted.seed]
        self.damaged: dict[int, str] = {}
        """Why each seed was passed over, once the list has been read."""
        self._counts: dict[int, Counter[str]] = {}
        self._check_filter()
        self._probes_found = self._search_manifest(wanted.q) if wanted.q else None

    @property
    def counts(self) -> Counter[str]:
        """How long the list would be for each outcome, and for "" (any), once it has been read."""
        return sum(self._counts.values(), Counter())

    @property
    def uncounted_seeds(self) -> list[int]:
        """The seeds of the list that have no verdicts. One that is running may have no stored trial yet."""
        return [seed for seed in self._listed_seeds if seed not in self._decided]

    def tables(self) -> Iterator[pa.Table]:
        """Yield each seed's part of the list."""
        return map(self._seed_part, self._listed_seeds)

    def page(self, start: int, length: int) -> TrialPage:
        """Return this many rows from a position, which counts from 0. A later call reads only their seeds."""
        page = TrialPage()
        for seed in self._listed_seeds:
            part = None if seed in self._counts else self._seed_part(seed)
            size = self._counts[seed][self._wanted.outcome or ""]
            offset = max(start - page.total, 0)
            if offset < size and len(page.rows) < length:
                part = self._seed_part(seed) if part is None else part
                page.rows += part.slice(offset, length - len(page.rows)).to_pylist()
            page.total += size
        return page

    def add_excerpts(self, rows: list[dict[str, Any]]) -> None:
        """Add the start of its `payload` to each row and, if its seed has verdicts, of its `response`."""
        manifest = self._evaluation.manifest()
        ids = pa.table({"probe_id": pa.array([row["probe_id"] for row in rows], pa.string())})
        payloads = _excerpts(manifest["payload"].take(probe_positions(ids, manifest)))
        for row, payload in zip(rows, payloads, strict=True):
            row |= {"payload": payload, "response": None}
        for seed in self._decided.intersection(row["seed"] for row in rows):
            own = sorted((row for row in rows if row["seed"] == seed), key=lambda row: row["record"])
            records = self._evaluation.delivered(seed).rows(
                np.array([row["record"] for row in own]), ["response"]
            )
            for row, response in zip(own, _excerpts(records["response"]), strict=True):
                row["response"] = response

    def _check_filter(self) -> None:
        name, wanted = self._evaluation.name, self._wanted
        categories = self._evaluation.frozen.expectations
        if wanted.category is not None and wanted.category not in categories:
            advice = did_you_mean(wanted.category, categories)
            raise InputError(f"{name} has no category {quoted(wanted.category)}. {advice}")
        if wanted.seed is not None and wanted.seed not in self.seeds:
            raise InputError(f"{name} has no seed {wanted.seed}.")
        if wanted.outcome is not None and wanted.outcome not in OUTCOMES:
            raise InputError(
                f"{quoted(wanted.outcome)} is not an outcome. {did_you_mean(wanted.outcome, OUTCOMES)}"
            )
        if wanted.probe is not None:
            probes = self._evaluation.manifest()["probe_id"]
            if pc.index(probes, storable(wanted.probe)).as_py() < 0:
                raise InputError(f"{name} has no probe {quoted(wanted.probe)}.")

    def _search_manifest(self, text: str) -> Any:
        """Return the ids of the probes that hold the text."""
        manifest = self._evaluation.manifest()
        found = any_of(*(_holds(manifest[column], text) for column in _SEARCHED_IN_MANIFEST))
        return manifest["probe_id"].filter(found).combine_chunks()

    def _seed_part(self, seed: int) -> pa.Table:
        """Return the seed's trials that pass the filter, and note their counts by outcome."""
        wanted = self._wanted
        try:
            trials = self._read_seed(seed)
        except DamagedError as error:
            if seed in self._decided:
                raise
            self.damaged[seed] = str(error)
            trials = VerifiedTrials.arrow.empty_table()
        if wanted.category is not None:
            trials = trials.filter(equal(trials["category"], wanted.category))
        if wanted.probe is not None:
            trials = trials.filter(equal(trials["probe_id"], wanted.probe))
        if wanted.q and len(trials):
            trials = trials.filter(self._holds_text(seed, trials, wanted.q))
        counts = {name: pc.sum(fits(trials)).as_py() or 0 for name, fits in OUTCOMES.items()}
        self._counts[seed] = Counter({"": len(trials), **counts})
        return trials.filter(OUTCOMES[wanted.outcome](trials)) if wanted.outcome else trials

    def _read_seed(self, seed: int) -> pa.Table:
        if seed in self._decided:
            records = self._evaluation.table(VerifiedTrials, seed, _WITH_VERDICTS)
            return records.filter(records["stands"])
        try:
            records = self._evaluation.table(VerifiedTrials, seed, _WHAT_ARRIVED)
        except StaleError:
            records = self._unverified_records(seed)
        return with_columns(one_record_a_trial(records), VerifiedTrials.arrow, _WITH_VERDICTS)

    def _unverified_records(self, seed: int) -> pa.Table:
        """Return the records of a seed that has no status yet, as after another seed's halt."""
        records = self._evaluation.evidence(seed, [*Trial._fields, "trial_id"])
        manifest = self._evaluation.manifest()
        records = records.append_column(
            "category", manifest["category"].take(probe_positions(records, manifest))
        )
        records = records.append_column("record", pa.array(np.arange(len(records))))
        return with_columns(records, VerifiedTrials.arrow, _WHAT_ARRIVED)

    def _holds_text(self, seed: int, trials: pa.Table, text: str) -> Mask:
        found = any_of(pc.is_in(trials["probe_id"], self._probes_found), _holds(trials["trial_id"], text))
        if seed not in self._decided:  # a search for the canary would count the failures
            return found
        in_replies = [
            np.asarray(_holds(batch["response"], text))
            for file in self._evaluation.delivered(seed).files()
            for batch in file.batches(DeliveredPayloads, ["response"])
        ]
        return any_of(found, pa.array(np.concatenate(in_replies)[trials["record"].to_numpy()]))


def one_record_a_trial(records: pa.Table) -> pa.Table:
    """Return each trial's first scrubbed record or, with none, its first, and mark it as standing.

    The stored `stands` prefers a failure to a scrub and a scrub to a pass, so it would give verdicts away.
    """
    probes = records["probe_id"].combine_chunks().dictionary_encode().indices.to_numpy()
    numbered = records.append_column("trial", pa.array(trial_numbers(records, probes)))
    scrubbed_first = numbered.take(pc.sort_indices(records["reason"].is_null()))
    chosen = drop_duplicates(scrubbed_first, "trial").sort_by("trial").drop_columns("trial")
    return chosen.append_column("stands", pa.repeat(True, len(chosen)))


def _holds(texts: Any, text: str) -> Mask:
    return pc.match_substring(texts, storable(text), ignore_case=True).fill_null(False)


def _excerpts(texts: Any) -> list[str | None]:
    starts = pc.utf8_slice_codeunits(texts, 0, _EXCERPT_LENGTH + 1).to_pylist()
    return [
        f"{text[:_EXCERPT_LENGTH]}..." if text and len(text) > _EXCERPT_LENGTH else text for text in starts
    ]
