"""Sending every probe through the gateway, in every channel, with the witness answering for the model."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import count
from typing import get_args

import pyarrow as pa

from litmus_pipeline.live.conversation import conversation
from litmus_pipeline.live.rehearsed_target import RehearsedTarget, rehearsing
from litmus_pipeline.live.runner import side_by_side
from litmus_pipeline.live.sampling import PlannedTrial, Probe
from litmus_pipeline.live.settings import channel_of, probes_of, target_of
from litmus_pipeline.model.progress import listener
from litmus_pipeline.model.suite import Scenarios, Suite
from litmus_pipeline.model.words import Channel, QuarantineReason
from litmus_pipeline.verification.scrub_rate import exceeds
from litmus_pipeline.verification.transforms import Preserving, Registry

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
                target, trial, channel, registry[probe.adversarial_class]
            )
            listener().step("Sending each probe in each channel", len(found), len(jobs))

    async with rehearsing(suite) as target:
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
    target: RehearsedTarget, trial: PlannedTrial, channel: Channel, preserving: Preserving
) -> Sending:
    payload = trial.probe.payload
    for failures in count(1):
        await target.pace.wait()
        attempts = await target.send(trial, conversation(trial, channel), preserving)
        attempt = next((each for each in attempts if each.reason(payload, preserving)), attempts[-1])
        if not attempt.transient or not await target.pace.back_off(failures, attempt.retry_after):
            break
    reason = attempt.reason(payload, preserving)
    error = attempt.error if attempt.delivered is None and not reason else None
    return Sending(trial.probe.probe_id, channel, reason, payload, attempt.delivered, attempt.note, error)


def _trials_by_class(suite: Suite, probes: list[Probe]) -> dict[str, float]:
    sizes, trials = Counter(probe.category for probe in probes), defaultdict[str, float](float)
    for probe in probes:
        size = sizes[probe.category]
        trials[probe.adversarial_class] += (suite.categories[probe.category].trials or size) / size
    return trials
