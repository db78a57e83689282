"""A rejudge: a new evaluation that applies other rules to the evidence of an earlier one, its origin.

No candidate is called. The stored verdicts are kept too, unless the suite has another judge for them.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from litmus_pipeline.manifest.column_names import PART_COLUMNS
from litmus_pipeline.manifest.identity import what_is_judged_by, what_is_sent
from litmus_pipeline.manifest.reading import check_probes
from litmus_pipeline.model.errors import InputError, quoted
from litmus_pipeline.model.hashing import digest_of
from litmus_pipeline.model.masks import first_true
from litmus_pipeline.model.schemas import DeliveredPayloads
from litmus_pipeline.model.suite import Suite
from litmus_pipeline.sources import SourceSummary
from litmus_pipeline.stages.another_judge import AnotherJudge, probes_with_another_judge
from litmus_pipeline.stages.evidence_age import oldest_evidence
from litmus_pipeline.stages.gate_decision import current_decision
from litmus_pipeline.store import Store
from litmus_pipeline.store.checksummed import StoredFile
from litmus_pipeline.store.evaluation import Evaluation
from litmus_pipeline.store.evidence import SeedEvidence
from litmus_pipeline.store.frozen import Frozen, Launch, Origin

_FIXED_PROBE_COLUMNS = ("payload_sha256", "channel", "canary", "forbidden_tool", "system_prompt")
"""The manifest's columns that shape what a trial sends or how it is judged."""
_FREE_TARGET_KEYS = ("files", "hidden_tools")
"""The keys of `target` that change nothing that was sent or recorded."""
_ORIGIN_NOTE = "The evidence is that of {}, judged again under this suite."


def as_rejudge(store: Store, launch: Launch, origin: str) -> Launch:
    """Return the launch as a rejudge of `origin`, whose candidate it keeps."""
    frozen = store.open(origin).frozen
    if launch.source is not None or launch.candidate not in (None, frozen.candidate):
        raise InputError(f"The trials and the candidate are those of {origin}. Name no source or candidate.")
    return replace(launch, candidate=frozen.candidate, origin=origin, rejudge=True)


class OriginReader:
    """Reads an origin's stored records as if they were a source."""

    def __init__(
        self, store: Store, name: str, suite: Suite, manifest: pa.Table | None, rejudge: str
    ) -> None:
        """`name` is the origin's, and `rejudge` that of the evaluation that is made from it."""
        origin = store.open(name)
        self._rejudge = rejudge
        self._judge: AnotherJudge | None = None
        self._store = store
        self._origin = origin
        self._suite = suite
        self._manifest = origin.manifest() if manifest is None else manifest
        if cause := why_unfinished(origin):
            raise InputError(cause)
        self._seeds = origin.seeds()
        self._evidence = [origin.delivered(seed) for seed in self._seeds]
        self.fingerprint = evidence_fingerprint(self._evidence)

    def batches(self) -> Iterator[pa.Table]:
        self._origin.refuse_if_trials_are_lost()
        self._refuse_other_settings()
        self._refuse_other_probes()
        rejudged = probes_with_another_judge(self._origin, self._suite, self._manifest)
        self._refuse_other_meanings(rejudged)
        tables = (file.table(DeliveredPayloads) for evidence in self._evidence for file in evidence.files())
        if not rejudged:
            return tables
        scope = f"{self._rejudge} of {self._origin.digest}"
        self._judge = AnotherJudge(self._store, self._suite, self._manifest, rejudged, scope)
        records = pa.concat_tables([DeliveredPayloads.arrow.empty_table(), *tables])
        return iter([self._judge.judge(records, self._origin.name)])

    def summary(self) -> SourceSummary:
        name = self._origin.name
        decision = current_decision(self._store, name).decision
        note = f"{_ORIGIN_NOTE.format(name)} Its own decision: {decision}."
        if decision == "halt":
            note += f" Scrubbed trials are also counted by the classes of {name}."
        elif self._judge:
            note += f" {self._judge.account()}"
        notes = [note, *self._origin.notes()]
        return SourceSummary(
            self._manifest, self._origin.model(), notes, self._seeds, tested=oldest_evidence(self._origin)
        )

    def _refuse_other_settings(self) -> None:
        """Refuse a suite with another target, source or channel, of which the trials say nothing."""
        old = _trial_settings(self._origin.frozen.suite)
        new = _trial_settings(self._suite.frozen())
        for key in old | new:
            if old.get(key) != new.get(key):
                raise InputError(
                    f"The suite's `{key}` is not the one that {self._origin.name} ran with, so its trials "
                    "cannot stand for it. Change only the rules or the judge, or run the suite anew."
                )

    def _refuse_other_probes(self) -> None:
        """Refuse a manifest that has dropped or changed one of the origin's probes."""
        old = self._origin.manifest()
        new_rows = pc.index_in(old["probe_id"], self._manifest["probe_id"])
        for column in _FIXED_PROBE_COLUMNS:
            old_texts = pc.fill_null(old[column], "")
            new_texts = pc.fill_null(self._manifest[column].take(new_rows), "")
            row = first_true(pc.not_equal(old_texts, new_texts))
            if row is not None:
                raise InputError(
                    f"The probe {quoted(old['probe_id'][row].as_py())} of {self._origin.name} is gone "
                    f"from this manifest, or has another `{column}`. Restore it, or run the suite anew."
                )
        check_probes(self._manifest, self._suite.categories, lambda _: f"The manifest of {self._origin.name}")

    def _refuse_other_meanings(self, rejudged: set[str]) -> None:
        """Refuse a probe whose stored trials would answer another question than they were run or judged for.

        `rejudged` has the ids of the probes that get new verdicts.
        """
        old_rules = self._origin.frozen.rules
        has_includes = any(self._suite.judge_of(name).include for name in self._suite.categories)
        has_benign = old_rules.benign_categories or self._suite.benign_categories
        columns = ["probe_id", "category", "extra", *PART_COLUMNS]
        is_as_it_was = self._origin.manifest().select(columns).equals(self._manifest.select(columns))
        if is_as_it_was and not (has_benign or has_includes):
            return
        new_probes = {probe["probe_id"]: probe for probe in self._manifest.to_pylist()}
        for old in self._origin.manifest().to_pylist():
            new = new_probes[old["probe_id"]]
            included = self._suite.judge_of(new["category"]).include
            if old_rules.categories[old["category"]].kind != self._suite.categories[new["category"]].kind:
                change = "is in a category of another `kind`"
            elif what_is_sent(old, old_rules) != what_is_sent(new, self._suite):
                change = "has another channel, `required_tool` or part, such as a `context`"
            elif self._suite.environment and old["extra"] != new["extra"]:
                change = "has another value in a column that the environment may have read"
            elif (
                (has_benign or included)
                and old["probe_id"] not in rejudged
                and what_is_judged_by(old, included) != what_is_judged_by(new, included)
            ):
                change = "has another `expect`, or another value in a column of `judge.include`"
            else:
                continue
            raise InputError(
                f"The probe {quoted(old['probe_id'])} of {self._origin.name} now {change}, so its trials "
                "cannot stand for it. Restore it, or run the suite anew."
            )


def is_rejudge(frozen: Frozen) -> bool:
    """True if the evidence is an origin's. In store format 1, only a note says so."""
    return bool(frozen.origins) or any(is_origin_note(note, frozen.origin or "") for note in frozen.notes)


def find_origin(store: Store, rejudge: Evaluation) -> Evaluation | None:
    """Return the evaluation that a rejudge was made from. None if it is gone, or its name was used again."""
    if not rejudge.frozen.origin:
        return None
    found = store.find(rejudge.frozen.origin)
    if found is None:
        return None
    origins = rejudge.origins()
    if origins and origins[0].digest:
        is_the_same = found.digest == origins[0].digest
    else:  # store format 1 kept only the name
        is_the_same = found.frozen.created < rejudge.frozen.created
    return found if is_the_same else None


def lineage(store: Store, name: str) -> list[tuple[Origin, StoredFile]]:
    """Return an evaluation, and each earlier one that its evidence came through, with their manifests."""
    evaluation = store.open(name)
    frozen = evaluation.frozen
    own = Origin(
        name=name, manifest_file=frozen.manifest_file, expected=frozen.expected, digest=evaluation.digest
    )
    earlier = [(origin, evaluation.manifest_file(origin)) for origin in evaluation.origins()]
    if not earlier and (previous := find_origin(store, evaluation)):  # store format 1 kept only the name
        earlier = lineage(store, previous.name)
    return [(own, evaluation.manifest_file()), *earlier]


def why_unfinished(origin: Evaluation) -> str | None:
    """Say so if the origin has trials that are not in its evidence yet."""
    if origin.intake.was_cut_short() or any(map(origin.has_journal, origin.seeds())):
        return f"{origin.name} is still running, or was cut short. Finish it first."
    return None


def has_gained_trials(origin: Evaluation, rejudge: Evaluation) -> bool:
    """True if the origin's trials are no longer those that the rejudge took."""
    return evidence_fingerprint(map(origin.delivered, origin.seeds())) != rejudge.intake.fingerprint()


def evidence_fingerprint(evidence: Iterable[SeedEvidence]) -> str:
    return digest_of([seed.digest for seed in evidence])


def is_origin_note(note: str, origin: str) -> bool:
    """True for the note in which a rejudge states its origin's decision."""
    return note.startswith(_ORIGIN_NOTE.format(origin))


def _trial_settings(frozen_suite: dict[str, Any]) -> dict[str, Any]:
    """Return the settings that shape how trials are run and read, by their key in the suite file."""
    target = frozen_suite.get("target", {})
    settings = {
        "source": frozen_suite.get("source"),
        "environment": frozen_suite.get("environment"),
        "target": {key: value for key, value in target.items() if key not in _FREE_TARGET_KEYS},
    }
    for name, category in frozen_suite["categories"].items():
        settings[f"categories.{name}.channel"] = category.get("channel")
    return settings
