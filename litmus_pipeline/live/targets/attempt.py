"""What a target gives back for one sending of a trial."""

from dataclasses import dataclass, field

from litmus_pipeline.model.calls import Call, Reply
from litmus_pipeline.verification.trial import Observation, Plan
from litmus_pipeline.witness.log import Arrival

CACHED = "the reply belongs to an earlier request, so a cache gave it. Turn the gateway's cache off"


@dataclass
class Attempt:
    plan: Plan
    seen: Observation = field(default_factory=Observation)
    judged_apart: list[Call] = field(default_factory=list)
    """Calls that the judge sees one by one, such as a gateway's retries. It sees all others together."""
    arrivals: list[Arrival] = field(default_factory=list)
    """Its own, at the witness."""
    scrub_log: list[str] | None = None
    fault: Reply | None = None
    """The transport fault that ended it, if one did."""
    retry_after: float | None = None
    was_refused: bool = False
    """Something refused or swallowed a request, which may be true of any request and not only of this one."""
    is_shared: bool = False
    """Its only arrivals may be another run's, so it must be sent again with no other run at the witness."""
    still_running: bool = False
    """An agent that timed out may yet fail, and without headers its calls look like the next trial's."""
