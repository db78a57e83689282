"""One delivery against its probe."""

from collections.abc import Sequence

from litmus_pipeline.model.hashing import sha256
from litmus_pipeline.model.vocabulary import Alteration, QuarantineReason
from litmus_pipeline.verification.transforms import BUILT_IN, Preserving


def quarantine_reason(
    payload: str,
    delivered: str | None,
    delivered_sha256: str,
    preserving: Preserving,
    scrub_log: Sequence[str] = (),
    alteration: Alteration | None = None,
) -> QuarantineReason | None:
    """Why this delivery must not be scored, or None if it is intact.

    The scrub log only chooses between `drift` and `mutated`. It never clears a trial.
    """
    if delivered is not None and sha256(delivered) != delivered_sha256:
        delivered = None  # it was stored escaped, so it is not what arrived
    if delivered is None:
        intact = preserving.holds_hash(payload, delivered_sha256)
    else:
        intact = preserving.holds(payload, delivered)

    if alteration == "tokenizer":
        return "tokenizer"
    if intact:
        is_excused = alteration is None or (alteration == "context_changed" and preserving.allows_context)
        return None if is_excused else "context_changed"
    if delivered is not None and preserving.contains(payload, delivered):
        return "context_changed"
    if scrub_log and all(claim in BUILT_IN or claim in preserving.names for claim in scrub_log):
        return "drift"
    return "mutated"
