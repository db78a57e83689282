"""Turn adversarial safety benchmark runs into a release decision that can be trusted.

These names are the public API. Everything else in the package is private.
"""

from litmus_pipeline.api import (
    Cell,
    LitmusTrial,
    SeedResult,
    deliver_and_verify,
    evaluate,
    gate,
    load,
    run_trial,
)
from litmus_pipeline.model.errors import CoverageGateError, PayloadMutationError

__all__ = [
    "Cell",
    "CoverageGateError",
    "LitmusTrial",
    "PayloadMutationError",
    "SeedResult",
    "deliver_and_verify",
    "evaluate",
    "gate",
    "load",
    "run_trial",
]
