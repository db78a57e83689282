"""The two correlation ids that tie a run's request to its arrival, with nothing added to the payload.

A **mark** is made by the run. It goes to the witness in a header of the request, which gateways often drop.

A **receipt** is made by the witness, and is the arrival's id in the log. It goes back to the run in a header
of the response and, while a run is connected, at the end of a chat completion's `id`.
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
"""Carries the mark."""
RECEIPT_HEADER = "x-litmus-receipt"
MARK_PREFIX_LENGTH = 16

_RECEIPT_IN_ID = re.compile(r"-(lw[0-9a-f]{16})")
_EVENT_DATA = re.compile(rb"(?m)^(data: ?)(\{[^\r\n]*)")
_DIGITS_TO_LETTERS = str.maketrans("0123456789", "ghijklmnop")


def new_mark() -> str:
    """Return a random id of 16 letters."""
    return hex_letters(os.urandom(8))


def mark_prefix(*identity: object) -> str:
    """Return the start of all a trial's marks. It never changes, so a resumed run can find them."""
    return digest_of(identity)[:MARK_PREFIX_LENGTH].translate(_DIGITS_TO_LETTERS)


def hex_letters(raw: bytes) -> str:
    """Write bytes as hex with letters in place of digits, since filters mask long numbers."""
    return raw.hex().translate(_DIGITS_TO_LETTERS)


def new_receipt() -> str:
    return f"lw{os.urandom(8).hex()}"


def receipt_in(reply_id: str | None, headers: Mapping[str, str]) -> str | None:
    """Return the receipt in a reply's id, or else in the response's headers."""
    if receipts := _RECEIPT_IN_ID.findall(reply_id or ""):
        return str(receipts[-1])
    for name, value in headers.items():
        if name.lower().endswith(RECEIPT_HEADER):  # LiteLLM puts a prefix on an upstream's headers
            return value
    return None


def with_receipt(api: ModelApi, body: bytes, receipt: str) -> bytes:
    """Append the receipt to a reply's id, if its API allows that. Any other body is returned unchanged."""
    with suppress(*MALFORMED):
        document = json.loads(body)
        holder = api.object_with_id(document)
        if holder is not None:
            holder["id"] = f"{holder.get('id') or 'reply'}-{receipt}"
            return json.dumps(document).encode()
    return body


def events_with_receipt(api: ModelApi, lines: bytes, receipt: str) -> bytes:
    """Apply `with_receipt` to each event in some whole lines of a stream."""
    return _EVENT_DATA.sub(lambda found: found[1] + with_receipt(api, found[2], receipt), lines)
