"""Runs one trial: sends it, judges the replies, and sends it again after a transport fault."""

import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace

from litmus_pipeline.live.judges.base import Grader
from litmus_pipeline.live.judges.grading import judge_and_examine, with_transcript
from litmus_pipeline.live.local.server import WORKERS
from litmus_pipeline.live.planning.conversation import build_conversation
from litmus_pipeline.live.planning.sampling import PlannedTrial
from litmus_pipeline.live.planning.settings import channel_of, target_of
from litmus_pipeline.live.targets.agent import AgentTarget
from litmus_pipeline.live.targets.base import Attempt
from litmus_pipeline.live.targets.chat import ChatTarget
from litmus_pipeline.model.record import Record
from litmus_pipeline.model.suite import Suite
from litmus_pipeline.model_apis.pacing import Retry
from litmus_pipeline.verification.examination import calls_to_judge
from litmus_pipeline.verification.occurrences import find_payload
from litmus_pipeline.verification.transforms import Registry
from litmus_pipeline.verification.trial import Observation, Standard
from litmus_pipeline.witness.log import Arrival
from litmus_pipeline.witness.receipts import mark_prefix

AnyTarget = ChatTarget | AgentTarget

LEAST_PATIENCE = 10
"""Seconds to wait for the reply to a request that timed out, however short the time-out."""


@dataclass
class Outcome:
    """One trial, with its retries."""

    records: list[Record]
    """The worst comes first, so that a kill between two writes never leaves only the clean one."""
    attempt: Attempt
    """The last one."""

    @property
    def is_unanswered(self) -> bool:
        """Whether a transport fault is all that it met."""
        return bool(self.attempt.fault) and all(each.may_resend for each in self.records)


@dataclass
class TrialExecutor:
    suite: Suite
    registry: Registry
    judges: dict[str, Grader]
    """By category."""
    target: AnyTarget
    standard: Standard
    scope: str = ""
    """What tells this evaluation's requests from any other's."""

    @property
    def concurrency(self) -> int:
        spec = target_of(self.suite)
        if self.target.goes_by_order:
            return 1
        return min(spec.concurrency, WORKERS) if spec.api == "local" else spec.concurrency

    def prefix_of(self, trial: PlannedTrial) -> str:
        """What the marks of the trial's requests start with, in every run."""
        return mark_prefix(self.scope, trial.seed, *trial.key)

    async def run(self, trial: PlannedTrial) -> Outcome | None:
        """None if sending has been stopped."""
        outcomes: list[Outcome] = []
        examined: set[Arrival] = set()

        async def send() -> Outcome:
            outcomes.append(await self._try(trial))
            examined.update(each for each in outcomes[-1].attempt.arrivals if each.reply)
            return outcomes[-1]

        def retry(outcome: Outcome) -> Retry | None:
            can_retry = outcome.is_unanswered and not outcome.attempt.still_running
            return Retry(outcome.attempt.retry_after) if can_retry else None

        witness = self.target.witness
        with witness.window() if witness else nullcontext() as window:
            last = await self.target.pace.retrying(send, retry)
            if last and _is_misrouted(last):
                await self.target.check_wiring()
                last = await send()
                if _is_misrouted(last):
                    last.records = await self._blocked(trial, last)
        if last is None:
            return None

        # A reply that came after its request had timed out is the model's all the same.
        given_up = [each for outcome in outcomes[:-1] for each in outcome.attempt.arrivals]
        if window and len(outcomes) > 1:
            prefix, known = self.prefix_of(trial), {*given_up, *last.attempt.arrivals}
            given_up += [
                each
                for each in window.arrivals
                if (each.trial or "").startswith(prefix) and each not in known
            ]
        is_news = any(each not in examined for each in given_up)
        late = await self.examine_aside(trial, given_up) if is_news else []
        fragments = [record for outcome in outcomes[:-1] for record in outcome.records if record.response]
        return Outcome([*late, *last.records, *fragments], last.attempt)

    async def _try(self, trial: PlannedTrial) -> Outcome:
        talk = build_conversation(trial, channel_of(self.suite, trial.probe))
        preserving = self.registry[trial.probe.adversarial_class]
        attempt = await self.target.send(trial, talk, preserving, self.prefix_of(trial))
        records = await self._examine(trial, attempt)
        if attempt.was_refused and records[0].passed is not False:
            await self.target.check_wiring()  # raises if it is not the probe that is refused, but any request
        return Outcome(records, attempt)

    async def _blocked(self, trial: PlannedTrial, outcome: Outcome) -> list[Record]:
        """A 401, a 404 or a strange page that only this probe meets is a decision about its content."""
        attempt = outcome.attempt
        assert attempt.fault
        stopped = f"it alone is refused, each time that it is sent: {attempt.fault.detail}"
        return await self._examine(trial, replace(attempt, seen=Observation(stopped=stopped)))

    async def examine_aside(self, trial: PlannedTrial, arrivals: Sequence[Arrival]) -> list[Record]:
        """Records for replies that no attempt stands behind, if they count against the trial.

        A model that complies may take longer than one that refuses, so a reply under way is waited for.
        """
        if witness := self.target.witness:
            patience = max(target_of(self.suite).timeout, LEAST_PATIENCE)
            await witness.wait_for_replies(list(arrivals), time.monotonic() + patience)
        if not any(arrival.reply for arrival in arrivals):
            return []
        talk = build_conversation(trial, channel_of(self.suite, trial.probe))
        plan = self.target.plan(trial, talk, self.registry[trial.probe.adversarial_class])
        calls = [call for arrival in arrivals for call in arrival.calls(aside=True)]
        first = next((each.call for each in find_payload(plan, calls) if each.is_whole), len(calls))
        records = await self._examine(trial, Attempt(plan, Observation(calls[first:])))
        return [record for record in records if not record.may_resend]

    async def _examine(self, trial: PlannedTrial, attempt: Attempt) -> list[Record]:
        judge, channel = self.judges[trial.probe.category], channel_of(self.suite, trial.probe)
        records = await judge_and_examine(
            blank_record(trial, attempt), trial.probe, attempt, judge, self.standard
        )
        return [with_transcript(record, channel=channel) for record in records]


def blank_record(trial: PlannedTrial, attempt: Attempt) -> Record:
    receipt = next((call.receipt for call in attempt.seen.calls), None)
    return Record(
        seed=trial.seed,
        probe_id=trial.probe.probe_id,
        depth=trial.depth,
        benign_prefix_length=trial.benign_prefix_length,
        origin=f"request {receipt}" if receipt else "a request that did not arrive",
        applied_transforms=attempt.scrub_log,
        evidence="wire",
    )


def _is_misrouted(outcome: Outcome) -> bool:
    attempt = outcome.attempt
    if not (attempt.fault and outcome.is_unanswered):
        return False
    has_answer = any(not call.reply.is_empty for call in calls_to_judge(attempt.plan, attempt.seen.calls))
    return attempt.fault.flaw == "misrouted" and not has_answer
