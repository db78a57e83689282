"""When an evaluation's oldest evidence was made. A resumed source may bring older logs than it began with."""

from datetime import UTC, datetime, timedelta

from litmus_pipeline.store.evaluation import Evaluation
from litmus_pipeline.store.frozen import Launch

_DOCUMENT = "oldest"


def oldest_evidence(evaluation: Evaluation) -> str:
    """Return the time in UTC, as ISO 8601. Raises DamagedError if the record of it cannot be read."""
    document = evaluation.document(_DOCUMENT)
    return str(document["tested"]) if document else evaluation.frozen.tested


def note_evidence_time(evaluation: Evaluation, tested: str) -> None:
    """Record that the evaluation has evidence from this time. An empty or later one changes nothing."""
    if tested and datetime.fromisoformat(tested) < datetime.fromisoformat(oldest_evidence(evaluation)):
        evaluation.write_document(_DOCUMENT, {"tested": tested})


def time_of_source(own_time: str, launch: Launch, now: datetime) -> str:
    """Return when a source's trials ran: as its logs say, or else on its night if that is past.

    Empty stands for `now`. A night is past once no time zone has that date, and no log is from the future.
    """
    if own_time:
        return own_time if datetime.fromisoformat(own_time) < now else ""
    night = datetime.fromisoformat(launch.date).replace(tzinfo=UTC) if launch.date else now
    return night.isoformat() if now - night > timedelta(hours=24 + 12) else ""
