"""Notes on what went into an evaluation: what its source has said of itself, and on its manifest."""

from contextlib import suppress

from litmus_pipeline.gating.empty_test import PROBE_CONTENT, repeated_payloads
from litmus_pipeline.model.errors import DamagedError
from litmus_pipeline.model.schemas import MANIFEST
from litmus_pipeline.store.checksummed import StoredFile
from litmus_pipeline.store.evaluation import Evaluation


def notes_of(evaluation: Evaluation) -> list[str]:
    with suppress(DamagedError):  # a halt must be shown whatever else is damaged, and no rule reads a note
        if document := evaluation.document("notes"):
            return list(document["notes"])
    return evaluation.frozen.notes


def model_of(evaluation: Evaluation) -> str | None:
    """A source that was empty at first names its model later."""
    return evaluation.frozen.model or (evaluation.document("notes") or {}).get("model")


def manifest_notes(evaluation: Evaluation, manifest: StoredFile) -> list[str]:
    """Another tool's probes may share a text and differ in a task, an image or a turn, so they get none."""
    if evaluation.frozen.suite.get("source", {}).get("format", "records") != "records":
        return []
    return list(repeated_payloads(manifest.table(MANIFEST, ["probe_id", *PROBE_CONTENT])))
