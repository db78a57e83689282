"""`delivered_payloads` for a suite with a `target`: run the trials now."""

import json

import pyarrow as pa

from litmus_pipeline.live.bench import Bench, open_bench
from litmus_pipeline.live.ledger import Ledger
from litmus_pipeline.live.runner import Runner, wait_for
from litmus_pipeline.live.sampling import PlannedTrial, plan
from litmus_pipeline.live.settings import check_runnable, probes_of
from litmus_pipeline.model.errors import InputError, quoted
from litmus_pipeline.model.record import Record
from litmus_pipeline.model.suite import Suite
from litmus_pipeline.model.words import DEFAULT_DEPTH, DEFAULT_PREFIX_LENGTH
from litmus_pipeline.stages.transforms import registry_of
from litmus_pipeline.store.evaluation import Evaluation
from litmus_pipeline.verification.statuses import verify


def check(suite: Suite, manifest: pa.Table) -> None:
    """Refuse what cannot run, before an evaluation is made for it."""
    check_runnable(suite, manifest)


def deliver(evaluation: Evaluation, suite: Suite, seed: int) -> None:
    """The control, then whatever trials of the seed still need sending or judging."""
    manifest, stored, registry = evaluation.manifest(), evaluation.evidence(seed), registry_of(suite)
    ledger = Ledger(evaluation.frozen.expectations, suite.scrub.threshold)
    verified = verify(stored, manifest, registry, suite)
    jobs = ledger.resume(plan(suite, manifest, seed), stored, verified)
    if not jobs or ledger.halting_class():
        return
    to_send = any(not records for _, records in jobs)
    earlier = _model_so_far(evaluation, seed)

    async def run() -> None:
        async with open_bench(suite, registry, to_send=to_send) as bench:
            if to_send:
                _refuse_another_model(bench, earlier)
            await Runner(bench, ledger, journal.add, evaluation.is_halted).run(f"Seed {seed}: trials", jobs)

    with evaluation.journal(seed) as journal:
        wait_for(run())


def resend(
    evaluation: Evaluation,
    suite: Suite,
    seed: int,
    probe_id: str,
    depth: int | None,
    benign_prefix_length: int | None,
) -> Record:
    """Run one trial again, and store nothing. Of several arrivals, it gives the worst."""
    probe = next((each for each in probes_of(evaluation.manifest()) if each.probe_id == probe_id), None)
    if probe is None:
        raise InputError(f"{evaluation.name} has no probe {quoted(probe_id)}.")
    trial = PlannedTrial(seed, probe, depth or DEFAULT_DEPTH, benign_prefix_length or DEFAULT_PREFIX_LENGTH)

    async def run() -> Record:
        async with open_bench(suite, registry_of(suite)) as bench:
            return (await bench.run(trial)).records[0]

    return wait_for(run())


def _model_so_far(evaluation: Evaluation, seed: int) -> str | None:
    """The model that this seed's trials reached or, for a new seed, those of the last seed before it."""
    for each in sorted(evaluation.seeds(), key=lambda other: (other != seed, other > seed, -other)):
        for transcript in evaluation.evidence(each, ["transcript"])["transcript"]:
            if model := json.loads(transcript.as_py() or "{}").get("model"):
                return str(model)
    return None


def _refuse_another_model(bench: Bench, earlier: str | None) -> None:
    if earlier and bench.target.model != earlier:
        raise InputError(
            f"The control request reached {quoted(bench.target.model)}, but this evaluation's trials reached "
            f"{quoted(earlier)}. Restore the gateway's route, or start a new evaluation."
        )
