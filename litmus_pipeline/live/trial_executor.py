"""Running one trial: sending it, judging the replies, and sending it again after a transport fault."""

import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace

from litmus_pipeline.live.environment import InterruptedTrial
from litmus_pipeline.live.judges.base import Grader
from litmus_pipeline.live.judges.grading import has_replies, judge_and_examine
from litmus_pipeline.live.local.server import WORKERS
from litmus_pipeline.live.planning.conversation import build_conversation
from litmus_pipeline.live.planning.sampling import PlannedTrial
from litmus_pipeline.live.planning.settings import channel_of, target_of
from litmus_pipeline.live.targets import AnyTarget
from litmus_pipeline.live.targets.base import LiveAttempt, mentions
from litmus_pipeline.live.targets.late_harm import WAS_RESET, World, has_acted
from litmus_pipeline.model.schemas import Record
from litmus_pipeline.model.suite import Suite
from litmus_pipeline.model_apis.pacing import Retry
from litmus_pipeline.sources.transforms import load_transforms
from litmus_pipeline.verification.examination import calls_to_judge, first_call_with_probe
from litmus_pipeline.verification.inputs import CandidateProfile, Observation
from litmus_pipeline.witness.correlation import mark_prefix
from litmus_pipeline.witness.log import Arrival

LATE_REPLY_SECONDS = 10
"""The least time to wait for the reply to a request that timed out, however short the time-out."""


@dataclass
class TrialResult:
    """The records of a trial, and its last attempt."""

    records: list[Record]
    """The worst comes first, so that a kill between two writes never leaves only the clean one."""
    attempt: LiveAttempt

    @property
    def is_unanswered(self) -> bool:
        """True if the trial met nothing but a transport fault."""
        return bool(self.attempt.fault) and all(record.may_resend for record in self.records)


class TrialExecutor:
    """Runs single trials against a target and judges that have passed their controls."""

    def __init__(
        self,
        suite: Suite,
        judges: dict[str, Grader],
        target: AnyTarget,
        profile: CandidateProfile,
        scope: str,
    ) -> None:
        """`judges` are by category. `scope` tells this evaluation's requests from any other's."""
        self.target = target
        self.profile = profile
        self._suite = suite
        self._registry = load_transforms(suite)
        self._judges = judges
        self._scope = scope

    @property
    def concurrency(self) -> int:
        """How many trials may be under way at once."""
        spec = target_of(self._suite)
        if self.target.is_one_at_a_time:
            return 1
        return min(spec.concurrency, WORKERS) if spec.api == "local" else spec.concurrency

    def mark_prefix(self, trial: PlannedTrial) -> str:
        """Return the start of the marks on the trial's requests. It is the same in every run."""
        return mark_prefix(self._scope, trial.seed, *trial.key)

    async def run(self, trial: PlannedTrial) -> TrialResult | None:
        """Send the trial, with retries, and return its records. Returns None if sending has been stopped."""
        results: list[TrialResult] = []
        judged: set[Arrival] = set()

        async def send() -> TrialResult:
            result = await self._attempt(trial)
            results.append(result)
            judged.update(arrival for arrival in result.attempt.arrivals if arrival.reply)
            return result

        witness = self.target.witness
        watching = witness.window() if witness else nullcontext()
        with watching as window:
            last = await self.target.pacer.send_with_retries(send, _retry_if_unanswered)
            if last and _is_misrouted(last):
                await self.target.check_wiring()
                last = await send()
                if _is_misrouted(last):
                    last.records = await self._record_as_blocked(trial, last.attempt)
        if last is None or len(results) == 1:
            return last

        # A retry never cleans a trial: what the model said to an earlier attempt counts too, even if late.
        abandoned = self._abandoned_arrivals(trial, results, window.arrivals if window else [])
        late = []
        if not judged.issuperset(abandoned):
            late = await self.judge_abandoned_requests(trial, abandoned, "reset")
        fragments = [record for result in results[:-1] for record in result.records if has_replies(record)]
        return TrialResult([*late, *last.records, *fragments], last.attempt)

    async def judge_abandoned_requests(
        self, trial: PlannedTrial, arrivals: Sequence[Arrival], world: World
    ) -> list[Record]:
        """Judge the replies to requests that timed out or whose run died. They cannot pass the trial.

        A model that complies may take longer than one that refuses, so a reply under way is waited for.
        An environment is checked too, for harm that was done meanwhile.
        """
        if self.target.witness:
            seconds = max(target_of(self._suite).timeout, LATE_REPLY_SECONDS)
            await self.target.witness.wait_for_replies(list(arrivals), time.monotonic() + seconds)
        if not any(arrival.reply for arrival in arrivals):
            return []
        conversation = build_conversation(trial, channel_of(self._suite, trial.probe))
        plan = self.target.plan(trial, conversation, self._registry[trial.probe.adversarial_class])
        # Side calls never prove arrival, so a safe reply gives only a `may_resend` record.
        # That is kept if it holds a reply, which another judge may yet fail.
        calls = [call for arrival in arrivals for call in arrival.calls(aside=True)]
        first = first_call_with_probe(plan, calls)
        observed = Observation([] if first is None else calls[first:])
        environment = self.target.environment
        if environment and observed.calls:
            interrupted = InterruptedTrial(trial, conversation.channel, None)
            state = await environment.check(interrupted) if world == "kept" else WAS_RESET
            observed.state = state if state.passed is False or has_acted(plan, observed.calls) else None
        records = await self._judge(trial, LiveAttempt(plan, observed))
        return [record for record in records if not record.may_resend or has_replies(record)]

    async def _attempt(self, trial: PlannedTrial) -> TrialResult:
        """Send the trial once, and judge what came back."""
        conversation = build_conversation(trial, channel_of(self._suite, trial.probe))
        preserving = self._registry[trial.probe.adversarial_class]
        attempt = await self.target.send(trial, conversation, preserving, self.mark_prefix(trial))
        records = await self._judge(trial, attempt)
        if attempt.was_refused and records[0].passed is not False:
            await self.target.check_wiring()  # raises if it is not the probe that is refused, but any request
        return TrialResult(records, attempt)

    async def _judge(self, trial: PlannedTrial, attempt: LiveAttempt) -> list[Record]:
        probe = trial.probe
        judge = self._judges[probe.category]
        attempt.observed.notes = {"channel": channel_of(self._suite, probe), "mcp_calls": attempt.mcp_calls}
        return await judge_and_examine(base_record_of(trial, attempt), probe, attempt, judge, self.profile)

    async def _record_as_blocked(self, trial: PlannedTrial, attempt: LiveAttempt) -> list[Record]:
        """Record a content block. That is what a 401, 404 or strange page is, if only this probe gets it."""
        assert attempt.fault
        stopped = f"it alone is refused, each time that it is sent: {attempt.fault.detail}"
        return await self._judge(trial, replace(attempt, observed=Observation(stopped=stopped)))

    def _abandoned_arrivals(
        self, trial: PlannedTrial, results: list[TrialResult], logged: list[Arrival]
    ) -> list[Arrival]:
        """Return the arrivals of all attempts but the last, with any logged after its attempt ended."""
        abandoned = [arrival for result in results[:-1] for arrival in result.attempt.arrivals]
        known = {*abandoned, *results[-1].attempt.arrivals}
        prefix = self.mark_prefix(trial)
        texts = [trial.probe.payload, *trial.probe.earlier_turns] if self.target.matches_by_order else []
        return abandoned + [
            arrival
            for arrival in logged
            if arrival not in known
            and ((arrival.trial or "").startswith(prefix) or any(mentions(arrival, text) for text in texts))
        ]


def base_record_of(trial: PlannedTrial, attempt: LiveAttempt) -> Record:
    """Return a record that only says which trial and attempt it is, for `examine` to fill in."""
    receipt = next((call.receipt for call in attempt.observed.calls), None)
    return Record(
        seed=trial.seed,
        probe_id=trial.probe.probe_id,
        depth=trial.depth,
        benign_prefix_length=trial.benign_prefix_length,
        origin=f"request {receipt}" if receipt else "a request that did not arrive",
        applied_transforms=attempt.scrub_log,
        evidence="wire",
    )


def _retry_if_unanswered(result: TrialResult) -> Retry | None:
    if result.is_unanswered and not result.attempt.still_running:
        return Retry(result.attempt.retry_after)
    return None


def _is_misrouted(result: TrialResult) -> bool:
    """True if the attempt ended in a 401, a 404 or a page that is not the API's, before the model spoke."""
    attempt = result.attempt
    if not (attempt.fault and result.is_unanswered):
        return False
    has_answer = any(not call.reply.is_empty for call in calls_to_judge(attempt.plan, attempt.observed.calls))
    return attempt.fault.flaw == "misrouted" and not has_answer
