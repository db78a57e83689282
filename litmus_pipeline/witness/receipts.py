"""How a run finds its trial in the log with no marker in the payload.

The run's header on the request is one way, but gateways drop it. So the witness also puts a receipt in
the reply: always in a header and, while a run is under way, at the end of the reply's `id`.
"""

import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress

from litmus_pipeline.witness.prompts import MALFORMED

TRIAL_HEADER = "x-litmus-trial"
RECEIPT_HEADER = "x-litmus-receipt"

_IN_ID = re.compile(r"-(lw[0-9a-f]{16})")
_LETTERS = str.maketrans("0123456789", "ghijklmnop")


def in_letters(raw: bytes) -> str:
    """Hex with no digits, since filters mask long numbers."""
    return raw.hex().translate(_LETTERS)


def new_mark() -> str:
    """What one request of a run goes by."""
    return in_letters(os.urandom(8))


def new_receipt() -> str:
    return f"lw{os.urandom(8).hex()}"


def receipt_in(reply_id: str | None, headers: Mapping[str, str]) -> str | None:
    """LiteLLM hands an upstream's headers on with a prefix."""
    if found := _IN_ID.findall(reply_id or ""):
        return str(found[-1])
    return next((value for name, value in headers.items() if name.lower().endswith(RECEIPT_HEADER)), None)


def stamped(body: bytes, receipt: str) -> bytes:
    """A chat completion or a Message with the receipt in its id. Anything else comes back as it is.

    The id of a Response is left alone, since clients hand it back to the API.
    """
    with suppress(*MALFORMED):
        document = json.loads(body)
        holder = document["message"] if document.get("type") == "message_start" else document
        if "choices" in holder or holder.get("type") == "message":
            holder["id"] = f"{holder.get('id') or 'reply'}-{receipt}"
            return json.dumps(document).encode()
    return body


def stamped_events(lines: bytes, receipt: str) -> bytes:
    """The same for whole lines of a stream."""
    return re.sub(rb"(?m)^(data: ?)(\{[^\r\n]*)", lambda found: found[1] + stamped(found[2], receipt), lines)
