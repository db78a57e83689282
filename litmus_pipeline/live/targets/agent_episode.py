"""One call of a user's agent: its model calls, what it gave back, and what its exception says."""

import json
from dataclasses import dataclass
from typing import Any

from litmus_pipeline.live import user_code
from litmus_pipeline.model.calls import Reply
from litmus_pipeline.model_apis.faults import flaw_of_status
from litmus_pipeline.model_apis.pacing import retry_after
from litmus_pipeline.witness.log import Arrival


@dataclass
class Episode:
    own: list[Arrival]
    unmarked: list[Arrival]
    """What else came meanwhile with no header or an earlier trial's, which may be this trial's calls."""
    result: Any
    error: Exception | None

    @property
    def returned(self) -> str:
        if self.result is None or isinstance(self.result, str):
            return self.result or ""
        try:
            return json.dumps(self.result, ensure_ascii=False, default=str)
        except (TypeError, ValueError, RecursionError):
            return str(self.result)

    @property
    def failure(self) -> Reply | None:
        """Its exception, read as the reply that caused it. That has no flaw if the agent itself crashed."""
        if self.error is None:
            return None
        holders = (self.error, getattr(self.error, "response", None))
        found = (getattr(each, name, None) for each in holders for name in ("status_code", "status"))
        status = next((status for status in found if isinstance(status, int)), 0)
        reply = Reply(status, detail=f"the agent raised {user_code.described(self.error)}")
        kinds = " ".join(kind.__name__ for kind in type(self.error).__mro__)
        if "Timeout" in kinds or "Connect" in kinds:
            reply.flaw = "transport"
        elif status >= 300:
            reply.flaw = flaw_of_status(status)
        return reply

    @property
    def retry_after(self) -> float | None:
        return retry_after(getattr(getattr(self.error, "response", self.error), "headers", None) or {})
