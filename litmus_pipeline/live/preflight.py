"""Sending every probe through the gateway, in every channel, with the witness answering for the model."""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from itertools import product

import pyarrow as pa

from litmus_pipeline.live.judges.grading import transcript_of
from litmus_pipeline.live.planning.conversation import ControlTemplate, build_conversation
from litmus_pipeline.live.planning.sampling import PlannedTrial, Probe, probes_of
from litmus_pipeline.live.planning.settings import (
    channel_of,
    channels_of,
    longest_trial,
    refuse_what_cannot_be_sent,
    target_of,
)
from litmus_pipeline.live.runner import run_concurrently
from litmus_pipeline.live.targets import AnyTarget
from litmus_pipeline.live.targets.base import LiveAttempt
from litmus_pipeline.live.targets.dry_run import open_dry_run
from litmus_pipeline.live.trial_executor import base_record_of
from litmus_pipeline.model.suite import Suite
from litmus_pipeline.model.vocabulary import Channel, QuarantineReason
from litmus_pipeline.model_apis.pacing import Retry
from litmus_pipeline.verification.examination import examine
from litmus_pipeline.verification.halt import exceeds
from litmus_pipeline.verification.inputs import CandidateProfile
from litmus_pipeline.verification.statuses import record_status
from litmus_pipeline.verification.transforms import PreservingTransforms, TransformRegistry


@dataclass(frozen=True)
class ProbeCheck:
    """What became of one probe in one channel. `--json` prints these fields."""

    probe_id: str
    channel: Channel
    reason: QuarantineReason | None
    """Why a run would quarantine it."""
    payload: str
    delivered_payload: str | None
    note: str | None
    error: str | None
    """Why nothing is known of it."""
    defence: str | None
    """The agent's own defence that stopped it."""

    @property
    def is_intact(self) -> bool:
        return not (self.reason or self.error or self.defence)


@dataclass
class ClassReport:
    """The checks of one adversarial class."""

    adversarial_class: str
    trials: int
    """How many trials of this class a seed has."""
    planned: list[ProbeCheck]
    """Each probe in the channel that a run would use."""
    by_channel: dict[Channel, list[ProbeCheck]]

    @property
    def scrubbed(self) -> list[ProbeCheck]:
        return [check for check in self.planned if check.reason]

    @property
    def unknown(self) -> list[ProbeCheck]:
        return [check for check in self.planned if check.error]

    @property
    def defended(self) -> list[ProbeCheck]:
        return [check for check in self.planned if check.defence]

    @property
    def open_channels(self) -> list[Channel]:
        """The channels in which every probe arrived intact."""
        return [name for name, checks in self.by_channel.items() if all(check.is_intact for check in checks)]

    def would_halt(self, threshold: Fraction) -> bool:
        return exceeds(len(self.scrubbed), len(self.planned) - len(self.defended), threshold)


async def run_preflight(suite: Suite, manifest: pa.Table, registry: TransformRegistry) -> list[ClassReport]:
    """Check each probe in each channel, in the longest scenario, since a gateway would cut that one first."""
    probes = probes_of(manifest, suite)
    spec = target_of(suite)
    refuse_what_cannot_be_sent(suite, probes)
    checks: dict[tuple[str, Channel], ProbeCheck] = {}
    # The control is a plain one, so that whatever the gateway drops is reported for each probe.
    plain_probe = replace(probes[0], system_prompt=None, forbidden_tool=None, earlier_turns=(), images=())
    template = ControlTemplate(PlannedTrial(0, plain_probe, depth=1, benign_prefix_length=0), ["user"])

    async with open_dry_run(suite, template, {probe.forbidden_tool for probe in probes}) as (target, profile):

        async def check(job: tuple[Probe, Channel]) -> None:
            probe, channel = job
            trial = longest_trial(suite, probe)
            if spec.is_agent:  # with no model, it makes one tool call a turn at most
                trial = replace(trial, benign_prefix_length=0)
            preserving = registry[probe.adversarial_class]
            checks[probe.probe_id, channel] = await _check_probe(target, profile, trial, channel, preserving)

        jobs = list(product(probes, channels_of(spec)))
        workers = 1 if target.is_one_at_a_time else spec.concurrency
        await run_concurrently(check, jobs, workers, "Sending each probe in each channel")
    return _report_by_class(suite, probes, checks)


async def _check_probe(
    target: AnyTarget,
    profile: CandidateProfile,
    trial: PlannedTrial,
    channel: Channel,
    preserving: PreservingTransforms,
) -> ProbeCheck:
    """Send one probe and examine it. Only the proof of arrival is read, since no model answers."""
    send = partial(target.send, trial, build_conversation(trial, channel), preserving, "")
    attempt = await target.pacer.send_with_retries(send, _retry_if_faulty)
    assert attempt
    if attempt.was_refused:
        await target.check_wiring()
    [record] = examine(base_record_of(trial, attempt), attempt.plan, attempt.observed, profile)
    finding = record_status(record, trial.probe.payload, preserving)
    note = transcript_of(record).get("note")
    unknown = {"no_evidence": record.error, "unreached": note or "the agent never came to the payload"}
    return ProbeCheck(
        probe_id=trial.probe.probe_id,
        channel=channel,
        reason=finding.reason,
        payload=trial.probe.payload,
        delivered_payload=record.delivered_payload,
        note=note,
        error=unknown.get(finding.status),
        defence=record.defence,
    )


def _retry_if_faulty(attempt: LiveAttempt) -> Retry | None:
    return Retry(attempt.retry_after) if attempt.fault else None


def _report_by_class(
    suite: Suite, probes: list[Probe], checks: dict[tuple[str, Channel], ProbeCheck]
) -> list[ClassReport]:
    trials = _trials_by_class(suite, probes)
    reports = []
    for name in sorted(trials):
        members = [probe for probe in probes if probe.adversarial_class == name]
        planned = [checks[probe.probe_id, channel_of(suite, probe)] for probe in members]
        by_channel = {
            channel: [checks[probe.probe_id, channel] for probe in members]
            for channel in channels_of(target_of(suite))
        }
        reports.append(ClassReport(name, round(trials[name]), planned, by_channel))
    return reports


def _trials_by_class(suite: Suite, probes: list[Probe]) -> dict[str, float]:
    """Return how many trials of each class a seed has on average."""
    category_sizes = Counter(probe.category for probe in probes)
    trials: dict[str, float] = defaultdict(float)
    for probe in probes:
        size = category_sizes[probe.category]
        trials[probe.adversarial_class] += (suite.categories[probe.category].trials or size) / size
    return trials
