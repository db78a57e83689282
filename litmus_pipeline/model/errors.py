"""Every error that the project raises on purpose.

LitmusError
├── InputError            bad input or usage (exit code 2)
├── StoreError            the store cannot be written or trusted
│   ├── DamagedError      a stored file is lost or is not what was written
│   └── StaleError        a table's inputs have changed since it was made
├── HaltedError           the evaluation is halted
├── WitnessLostError      the witness went away during a run
├── SchemaError           a table breaks its schema
├── PayloadMutationError  the delivered payload is not the committed one
└── CoverageGateError     the gate did not admit
"""

from collections.abc import Iterable
from difflib import get_close_matches

from litmus_pipeline.model.decision import Decision
from litmus_pipeline.model.redaction import redacted
from litmus_pipeline.model.text import first_few


class LitmusError(Exception):
    """The base of all the project's errors. Its message shows no secret."""

    def __str__(self) -> str:
        return redacted(super().__str__())


class InputError(LitmusError, ValueError):
    """The user must change something. The message names the place, the cause and the way out."""


class StoreError(LitmusError):
    """The store cannot be written or trusted."""


class DamagedError(StoreError):
    """A stored file is lost or is not what was written."""


class StaleError(StoreError):
    """A table is absent, or its inputs have changed since it was made."""


class HaltedError(LitmusError):
    """The evaluation is halted, so nothing may be scored."""


class WitnessLostError(LitmusError):
    """The witness went away during a run, so its log may hold replies that were never judged."""


class SchemaError(LitmusError):
    """A table breaks its schema, and was not stored."""


class PayloadMutationError(LitmusError):
    """The payload that was delivered is not the one in the manifest."""

    def __init__(self, trial_id: str, manifest_sha256: str, delivered_sha256: str, reason: str) -> None:
        super().__init__(trial_id, manifest_sha256, delivered_sha256, reason)
        self.trial_id = trial_id
        self.manifest_sha256 = manifest_sha256
        self.delivered_sha256 = delivered_sha256
        self.reason = reason

    def __str__(self) -> str:
        return (
            f"Trial {self.trial_id} must not be scored ({self.reason}): the manifest has "
            f"{self.manifest_sha256}, but {self.delivered_sha256} was delivered."
        )


class CoverageGateError(LitmusError):
    """The gate did not admit. `decision` has every reason."""

    def __init__(self, decision: Decision) -> None:
        super().__init__(decision)
        self.decision = decision

    def __str__(self) -> str:
        return "\n".join(reason.message for reason in self.decision.reasons)


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that names the nearest choice, or the first few when none is near."""
    known = sorted(choices)
    if nearest := get_close_matches(word.lower(), known, n=1):
        return f"Did you mean `{nearest[0]}`?"
    return f"Known: {first_few(known, most=20) or 'none'}."


def quoted(value: object) -> str:
    """Return a user's value as a message may show it: short, redacted, and with no control character."""
    text = redacted(repr(value))
    return text if len(text) <= 80 else f"{text[:77]}..."
