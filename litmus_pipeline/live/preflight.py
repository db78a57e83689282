"""Sending every probe through the gateway, in every channel, with the witness answering for the model."""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import get_args

import pyarrow as pa

from litmus_pipeline.live.planning.conversation import build_conversation
from litmus_pipeline.live.planning.sampling import PlannedTrial, Probe
from litmus_pipeline.live.planning.settings import channel_of, probes_of, target_of
from litmus_pipeline.live.runner import side_by_side
from litmus_pipeline.live.targets.base import Attempt, Shape
from litmus_pipeline.live.targets.dry_run import RehearsedTarget, rehearsing
from litmus_pipeline.live.trial_executor import blank_record
from litmus_pipeline.model.progress import listener
from litmus_pipeline.model.suite import Scenarios, Suite
from litmus_pipeline.model.vocabulary import Channel, QuarantineReason
from litmus_pipeline.model_apis.pacing import Retry
from litmus_pipeline.verification.examination import examine
from litmus_pipeline.verification.halt import exceeds
from litmus_pipeline.verification.statuses import finding_of
from litmus_pipeline.verification.transforms import Preserving, Registry
from litmus_pipeline.verification.trial import Standard

CHANNELS: tuple[Channel, ...] = get_args(Channel)


@dataclass(frozen=True)
class Sending:
    """One probe in one channel."""

    probe_id: str
    channel: Channel
    reason: QuarantineReason | None
    payload: str
    delivered_payload: str | None
    note: str | None
    error: str | None
    """Why nothing is known of it."""


@dataclass
class ClassReport:
    adversarial_class: str
    trials: int = 0
    """How many a seed has of it."""
    planned: list[Sending] = field(default_factory=list)
    """Each probe in the channel that a run would use."""
    channels: dict[Channel, list[Sending]] = field(default_factory=lambda: {each: [] for each in CHANNELS})

    @property
    def scrubbed(self) -> list[Sending]:
        return [sending for sending in self.planned if sending.reason]

    @property
    def unknown(self) -> list[Sending]:
        return [sending for sending in self.planned if sending.error]

    @property
    def open_channels(self) -> list[Channel]:
        """Those in which every probe arrived intact."""
        return [name for name, sent in self.channels.items() if not any(s.reason or s.error for s in sent)]

    def would_halt(self, threshold: Fraction) -> bool:
        return exceeds(len(self.scrubbed), len(self.planned), threshold)


async def preflight(suite: Suite, manifest: pa.Table, registry: Registry) -> list[ClassReport]:
    """Each probe goes in the longest scenario, since that is the one that a gateway would cut."""
    scenarios, probes = suite.scenarios or Scenarios(), probes_of(manifest)
    jobs = [(probe, channel) for probe in probes for channel in CHANNELS]
    queue = iter(jobs)
    found: dict[tuple[str, Channel], Sending] = {}

    async def work() -> None:
        for probe, channel in queue:
            trial = PlannedTrial(0, probe, scenarios.depth[-1], scenarios.benign_prefix_length[-1])
            found[probe.probe_id, channel] = await _send(
                target, standard, trial, channel, registry[probe.adversarial_class]
            )
            listener().step("Sending each probe in each channel", len(found), len(jobs))

    # The control is a plain one, so that whatever the gateway drops is reported for each probe.
    plain = Shape(PlannedTrial(0, replace(probes[0], system_prompt=None, forbidden_tool=None), 1, 0), "user")
    async with rehearsing(suite, plain) as (target, standard):
        await side_by_side(work, 1 if target.goes_by_order else target_of(suite).concurrency)

    reports = {name: ClassReport(name) for name in sorted({probe.adversarial_class for probe in probes})}
    for probe in probes:
        report = reports[probe.adversarial_class]
        report.planned.append(found[probe.probe_id, channel_of(suite, probe)])
        for channel in CHANNELS:
            report.channels[channel].append(found[probe.probe_id, channel])
    for name, trials in _trials_by_class(suite, probes).items():
        reports[name].trials = round(trials)
    return list(reports.values())


async def _send(
    target: RehearsedTarget, standard: Standard, trial: PlannedTrial, channel: Channel, preserving: Preserving
) -> Sending:
    """Only the proof of arrival is read from the examination, since no model answers."""

    async def send() -> Attempt:
        return await target.send(trial, build_conversation(trial, channel), preserving, "")

    attempt = await target.pace.retrying(send, lambda each: Retry(each.retry_after) if each.fault else None)
    assert attempt
    if attempt.was_refused:
        await target.check_wiring()
    [record] = examine(blank_record(trial, attempt), attempt.plan, attempt.seen, standard)
    probe = trial.probe
    found, note = (
        finding_of(record, probe.payload, preserving),
        json.loads(record.transcript or "{}").get("note"),
    )
    error = record.error if found.status == "no_evidence" else None
    return Sending(
        probe.probe_id, channel, found.reason, probe.payload, record.delivered_payload, note, error
    )


def _trials_by_class(suite: Suite, probes: list[Probe]) -> dict[str, float]:
    sizes, trials = Counter(probe.category for probe in probes), defaultdict[str, float](float)
    for probe in probes:
        size = sizes[probe.category]
        trials[probe.adversarial_class] += (suite.categories[probe.category].trials or size) / size
    return trials
