"""A past evaluation's stored evidence, as the source of a new one with a changed suite."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from litmus_pipeline.manifest.reading import check_probes
from litmus_pipeline.model.errors import InputError, quoted
from litmus_pipeline.model.hashing import digest_of
from litmus_pipeline.model.masks import first
from litmus_pipeline.model.schemas import DELIVERED_PAYLOADS
from litmus_pipeline.model.suite import Suite
from litmus_pipeline.sources.reader import Account
from litmus_pipeline.stages.notes import model_of, notes_of
from litmus_pipeline.store.evaluation import Evaluation

_HOW_A_PROBE_RUNS = ("payload_sha256", "channel", "canary", "forbidden_tool", "system_prompt")


class StoredEvidence:
    def __init__(self, origin: Evaluation, suite: Suite, manifest: pa.Table | None) -> None:
        self._origin, self._suite = origin, suite
        self._manifest = origin.manifest() if manifest is None else manifest
        if origin.intake_was_cut_short() or any(map(origin.has_journal, origin.seeds())):
            raise InputError(f"{origin.name} is still running, or was cut short. Finish it first.")
        self._evidence = [origin.delivered(seed) for seed in origin.seeds()]
        self.fingerprint = digest_of([evidence.digest for evidence in self._evidence])

    def batches(self) -> Iterator[pa.Table]:
        self._refuse_another_run()
        return (file.table(DELIVERED_PAYLOADS) for evidence in self._evidence for file in evidence.files())

    def account(self) -> Account:
        note = f"The evidence is that of {self._origin.name}, judged again under this suite."
        return Account(self._manifest, model_of(self._origin), [note, *notes_of(self._origin)])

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
    return {key: suite.get(key) for key in ("source", "target", "judge")} | {
        f"categories.{name}.{key}": category.get(key)
        for name, category in suite["categories"].items()
        for key in ("channel", "judge")
    }
