"""What a run and the MCP proxy say to each other. A trial lasts as long as one WebSocket.

Each message is a JSON object with a `type`. Tools and results are in MCP's wire shape.

From the proxy:
    wait                          another run holds a trial
    go       listed_earlier       the trial has begun
    contact                       an agent has made a request
    fault    cause                the tool server was lost
    list     id, tools            a question: what is the agent shown?
    call     id, name, arguments  a question: what result is given in the server's place, if any?
    result   id, name, result     a question: what does the agent get?
    ended                         every call that was passed on has returned, or a fault has been sent

From the run:
    forbid   tool                 the tool to refuse for a while, if the run goes before the end
    answer   id, value            without a value, the agent's request is refused
    end
"""

import re
from collections.abc import Collection

STATUS_ROUTE = "/_litmus/mcp"
STATUS_HEADER = "x-litmus-mcp"
"""Sent in answer to a GET of `STATUS_ROUTE`, so that a run can tell the proxy from any other server."""
TRIAL_ROUTE = "/_litmus/trial"

DRAIN_SECONDS = 60.0
"""How long the end of a trial waits for the calls that were passed on."""


def name_at_model(name: str, offered: Collection[str]) -> str | None:
    """Return the offered name of a server's tool. Some agents put the server's name before it."""
    if name in offered:
        return name
    longer = [each for each in offered if re.search(rf"[\W_]{re.escape(name)}\Z", each)]
    return min(longer, key=len, default=None)
