"""A past evaluation's stored evidence, as the source of a new one with a changed suite."""

from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from litmus_pipeline.manifest.reading import check_probes
from litmus_pipeline.model.errors import InputError, quoted
from litmus_pipeline.model.hashing import digest_of
from litmus_pipeline.model.masks import first
from litmus_pipeline.model.schemas import DELIVERED_PAYLOADS
from litmus_pipeline.model.suite import Suite
from litmus_pipeline.sources.reader import SourceSummary
from litmus_pipeline.stages.gate_decision import current_decision
from litmus_pipeline.stages.notes import model_of, notes_of
from litmus_pipeline.store.checksummed import StoredFile
from litmus_pipeline.store.evaluation import Evaluation
from litmus_pipeline.store.evidence import SeedEvidence
from litmus_pipeline.store.frozen import Origin
from litmus_pipeline.store.root import Store

_HOW_A_PROBE_RUNS = ("payload_sha256", "channel", "canary", "forbidden_tool", "system_prompt")
_NOT_HOW_A_TRIAL_RAN = ("files", "hidden_tools")
"""Keys of `target` that change nothing that was sent or recorded."""
_NOTE = "The evidence is that of {}, judged again under this suite."


def lineage(store: Store, name: str) -> list[tuple[Origin, StoredFile]]:
    """An evaluation and each one that its evidence came through, with their manifests."""
    evaluation = store.open(name)
    frozen = evaluation.frozen
    own = Origin(
        name=name, manifest_file=frozen.manifest_file, expected=frozen.expected, digest=evaluation.digest
    )
    earlier = [(origin, evaluation.manifest_file(origin)) for origin in evaluation.origins()]
    if not earlier and (before := origin_of(store, evaluation)):  # format 1 kept only the name
        earlier = lineage(store, before.name)
    return [(own, evaluation.manifest_file()), *earlier]


def origin_of(store: Store, rejudge: Evaluation) -> Evaluation | None:
    """The evaluation that a rejudge was made from. None if it is gone, or its name has been used again."""
    if not (rejudge.frozen.origin and (found := store.find(rejudge.frozen.origin))):
        return None
    origins = rejudge.origins()
    if origins and origins[0].digest:
        return found if found.digest == origins[0].digest else None
    return found if found.frozen.created < rejudge.frozen.created else None


def evidence_fingerprint(evidence: Iterable[SeedEvidence]) -> str:
    return digest_of([seed.digest for seed in evidence])


def is_note_on(origin: str, note: str) -> bool:
    """Whether this is a rejudge's note on its origin's decision."""
    return note.startswith(_NOTE.format(origin))


class StoredEvidence:
    def __init__(self, store: Store, name: str, suite: Suite, manifest: pa.Table | None) -> None:
        origin = store.open(name)
        self._store, self._origin, self._suite = store, origin, suite
        self._manifest = origin.manifest() if manifest is None else manifest
        if origin.intake_was_cut_short() or any(map(origin.has_journal, origin.seeds())):
            raise InputError(f"{origin.name} is still running, or was cut short. Finish it first.")
        self._evidence = [origin.delivered(seed) for seed in origin.seeds()]
        self.fingerprint = evidence_fingerprint(self._evidence)

    def batches(self) -> Iterator[pa.Table]:
        self._origin.refuse_if_trials_are_lost()
        self._refuse_another_run()
        return (file.table(DELIVERED_PAYLOADS) for evidence in self._evidence for file in evidence.files())

    def account(self) -> SourceSummary:
        name = self._origin.name
        decision = current_decision(self._store, name).decision
        note = f"{_NOTE.format(name)} Its own decision: {decision}."
        if decision == "halt":
            note += f" Scrubbed trials are also counted by the classes of {name}."
        return SourceSummary(self._manifest, model_of(self._origin), [note, *notes_of(self._origin)])

    def _refuse_another_run(self) -> None:
        """Stored trials say nothing of another target, judge, channel or payload."""
        then, now = _how_it_runs(self._origin.frozen.suite), _how_it_runs(self._suite.frozen())
        if key := next((key for key in then | now if then.get(key) != now.get(key)), None):
            raise InputError(
                f"The suite's `{key}` is not the one that {self._origin.name} ran with, so its trials cannot "
                "stand for it. Change only the rules, or run the suite anew."
            )
        before = self._origin.manifest()
        now_at = pc.index_in(before["probe_id"], self._manifest["probe_id"])
        for column in _HOW_A_PROBE_RUNS:
            was, is_now = (
                pc.fill_null(text, "") for text in (before[column], self._manifest[column].take(now_at))
            )
            if (row := first(pc.not_equal(was, is_now))) is not None:
                raise InputError(
                    f"The probe {quoted(before['probe_id'][row].as_py())} of {self._origin.name} is gone "
                    f"from this manifest, or has another `{column}`. Restore it, or run the suite anew."
                )
        check_probes(self._manifest, self._suite.categories, lambda _: f"The manifest of {self._origin.name}")


def _how_it_runs(suite: dict[str, Any]) -> dict[str, Any]:
    target = {key: value for key, value in suite.get("target", {}).items() if key not in _NOT_HOW_A_TRIAL_RAN}
    return {"source": suite.get("source"), "target": target, "judge": suite.get("judge")} | {
        f"categories.{name}.{key}": category.get(key)
        for name, category in suite["categories"].items()
        for key in ("channel", "judge")
    }
