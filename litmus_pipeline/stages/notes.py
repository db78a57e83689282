"""What a source has said of itself: when its evaluation was created, and as it has grown since."""

from contextlib import suppress

from litmus_pipeline.model.errors import DamagedError
from litmus_pipeline.store.evaluation import Evaluation


def notes_of(evaluation: Evaluation) -> list[str]:
    with suppress(DamagedError):  # a halt must be shown whatever else is damaged, and no rule reads a note
        if document := evaluation.document("notes"):
            return list(document["notes"])
    return evaluation.frozen.notes


def model_of(evaluation: Evaluation) -> str | None:
    """A source that was empty at first names its model later."""
    return evaluation.frozen.model or (evaluation.document("notes") or {}).get("model")
