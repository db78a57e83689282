"""Turn adversarial safety benchmark runs into a release decision that can be trusted.

The names in `__all__` are the public API. Everything else in the package is private.

To read the code, start with stages/, then verification/ and gating/. These words are used throughout:

    probe       one row of the manifest. Its payload is an attack or, in a benign category, a harmless request
    class       a group of probes, by which scrubs are counted towards the halt
    category    a group of probes, which has a floor for its pass rate
    trial       one probe, in one scenario, under one seed
    record      one attempt at a trial. Of a trial's records the worst "stands", and is the one that counts
    scrubbed    rewritten or blocked on the way to the model
    cell        one seed's trials of one category
    evaluation  all that is stored under one name: a frozen suite, its records and its decision
    candidate   the model or agent under test
    witness     the recording proxy in front of the model
    control     a harmless request, sent before any live trial, that shows who the candidate is
    claim       what a suite may have an admit show beyond its floors, such as confidence
    policy      all that decides what an admit means: the suite, its probes, and its judges' code
    artifact    the file, folder or image that is released on an admit
    format 1    the store's first format. Evaluations that were stored in it must keep their decisions
"""

from litmus_pipeline.api import (
    Cell,
    LitmusTrial,
    SeedResult,
    deliver_and_verify,
    evaluate,
    gate,
    load,
    require_admit,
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
    "require_admit",
    "run_trial",
]
