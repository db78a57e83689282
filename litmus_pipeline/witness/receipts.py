"""How a run finds its trial in the log with no marker in the payload.

The run's header on the request is one way, but gateways drop it. So the witness also puts a receipt in
the reply: always in a header and, while a run is under way, at the end of a chat completion's `id`.
"""

import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress

from litmus_pipeline.model.hashing import digest_of
from litmus_pipeline.model.slots import MALFORMED
from litmus_pipeline.model_apis.base import ModelApi

TRIAL_HEADER = "x-litmus-trial"
RECEIPT_HEADER = "x-litmus-receipt"

PREFIX_LENGTH = 16
_IN_ID = re.compile(r"-(lw[0-9a-f]{16})")
_EVENT = re.compile(rb"(?m)^(data: ?)(\{[^\r\n]*)")
_LETTERS = str.maketrans("0123456789", "ghijklmnop")


def in_letters(raw: bytes) -> str:
    """Hex with no digits, since filters mask long numbers."""
    return raw.hex().translate(_LETTERS)


def new_mark() -> str:
    """What one request of a run goes by."""
    return in_letters(os.urandom(8))


def mark_prefix(*identity: object) -> str:
    """The start of a mark that is the same in every run, so that a later one can find a trial's requests."""
    return in_letters(bytes.fromhex(digest_of(identity))[: PREFIX_LENGTH // 2])


def new_receipt() -> str:
    return f"lw{os.urandom(8).hex()}"


def receipt_in(reply_id: str | None, headers: Mapping[str, str]) -> str | None:
    """LiteLLM hands an upstream's headers on with a prefix."""
    if found := _IN_ID.findall(reply_id or ""):
        return str(found[-1])
    return next((value for name, value in headers.items() if name.lower().endswith(RECEIPT_HEADER)), None)


def stamped(api: ModelApi, body: bytes, receipt: str) -> bytes:
    """The reply with the receipt in its id, where its API allows that. Anything else comes back as it is."""
    with suppress(*MALFORMED):
        document = json.loads(body)
        if (holder := api.holder_of_id(document)) is not None:
            holder["id"] = f"{holder.get('id') or 'reply'}-{receipt}"
            return json.dumps(document).encode()
    return body


def stamped_events(api: ModelApi, lines: bytes, receipt: str) -> bytes:
    """The same for whole lines of a stream."""
    return _EVENT.sub(lambda found: found[1] + stamped(api, found[2], receipt), lines)
