"""One call of a user's agent, and what its exception says about the way to the model."""

from dataclasses import dataclass

from litmus_pipeline.live import user_code
from litmus_pipeline.live.pacing import retry_after
from litmus_pipeline.witness.log import Arrival
from litmus_pipeline.witness.replies import is_transient


@dataclass
class Episode:
    own: list[Arrival]
    """Its model calls."""
    unmarked: list[Arrival]
    """What else came meanwhile with no run's header, which may be calls that forgot it."""
    reply: str
    error: Exception | None

    @property
    def status(self) -> int:
        """The HTTP status in the error, as the common clients carry it, or 0."""
        holders = (self.error, getattr(self.error, "response", None))
        found = (getattr(each, name, None) for each in holders for name in ("status_code", "status"))
        return next((status for status in found if isinstance(status, int)), 0)

    @property
    def retry_after(self) -> float | None:
        return retry_after(getattr(getattr(self.error, "response", self.error), "headers", None) or {})

    @property
    def is_transient(self) -> bool:
        kinds = " ".join(kind.__name__ for kind in type(self.error).__mro__)
        return is_transient(self.status) or "Timeout" in kinds or "Connect" in kinds

    @property
    def was_refused(self) -> bool:
        return self.status >= 300 and not self.is_transient

    @property
    def failure(self) -> str | None:
        return f"the agent raised {user_code.described(self.error)}" if self.error else None
