"""A suite's target and judges, connected and past their controls: all that it takes to run a trial."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from itertools import count

import aiohttp

from litmus_pipeline.live import local
from litmus_pipeline.live.agent_target import AgentTarget
from litmus_pipeline.live.attempt import Attempt
from litmus_pipeline.live.chat_target import ChatTarget
from litmus_pipeline.live.conversation import conversation
from litmus_pipeline.live.endpoint import Endpoint
from litmus_pipeline.live.grading import awaited_by, judged_again, record_of
from litmus_pipeline.live.judges import FunctionJudge, Grader, RuleJudge
from litmus_pipeline.live.local.completions import WORKERS
from litmus_pipeline.live.matching import Matcher
from litmus_pipeline.live.model_judge import ModelJudge
from litmus_pipeline.live.sampling import PlannedTrial
from litmus_pipeline.live.settings import channel_of, judge_of, target_of
from litmus_pipeline.live.token_evidence import TokenEvidence
from litmus_pipeline.model.plugins import load_function
from litmus_pipeline.model.progress import listener
from litmus_pipeline.model.record import Record
from litmus_pipeline.model.suite import Suite
from litmus_pipeline.model.target import Judge
from litmus_pipeline.verification.transforms import Registry
from litmus_pipeline.witness import network
from litmus_pipeline.witness.client import following


@dataclass
class Outcome:
    """One trial, with its retries."""

    records: list[Record]
    """The worst comes first, so that a kill between two writes never leaves only the clean one."""
    scrubbed: bool = False
    unanswered: bool = False
    """Every try met a transport error."""
    shared: bool = False
    """It must be sent again with no other run at the witness."""
    last: bool = False
    """No trial may follow it in this run."""


class Bench:
    target: ChatTarget | AgentTarget
    """Set if `sends`. A bench that only judges again needs no model."""

    def __init__(self, suite: Suite, registry: Registry, judges: dict[str, Grader], *, sends: bool) -> None:
        self._suite, self._registry, self._judges, self.sends = suite, registry, judges, sends

    @property
    def concurrency(self) -> int:
        spec = target_of(self._suite)
        if self.sends and self.target.goes_by_order:
            return 1
        return min(spec.concurrency, WORKERS) if spec.api == "local" else spec.concurrency

    async def judge_again(self, trial: PlannedTrial, stored: list[Record]) -> Outcome:
        records = [
            await judged_again(trial.probe, each, self._judges[trial.probe.category]) for each in stored
        ]
        kept = [record for record in records if not _hides_unjudged(record, records)]
        return Outcome(sorted(kept, key=lambda record: record.passed is not False))

    async def run(self, trial: PlannedTrial) -> Outcome:
        """Only a transport error is retried, and only while nothing else is known of the trial."""
        outcome = Outcome([])
        for failures in count(1):
            if not await self.target.pace.wait():
                break
            outcome, wait = await self._try(trial)
            if outcome.last or not outcome.unanswered or not await self.target.pace.back_off(failures, wait):
                break
        return outcome

    async def _try(self, trial: PlannedTrial) -> tuple[Outcome, float | None]:
        probe, channel = trial.probe, channel_of(self._suite, trial.probe)
        preserving, judge = self._registry[probe.adversarial_class], self._judges[probe.category]
        attempts = await self.target.send(trial, conversation(trial, channel), preserving)
        ranked: list[tuple[int, Record]] = []
        for attempt in attempts:
            intact = attempt.is_intact(probe.payload, preserving)
            record = await record_of(trial, channel, attempt, judge, intact=intact)
            ranked.append((_rank(attempt, record, bool(attempt.reason(probe.payload, preserving))), record))
        records = [record for _, record in ranked]
        ranked = [pair for pair in ranked if not _hides_unjudged(pair[1], records)]
        ranked.sort(key=lambda pair: pair[0])
        worst = ranked[0][0]
        outcome = Outcome(
            [record for rank, record in ranked if rank < _UNANSWERED] or [ranked[0][1]],
            scrubbed=any(rank == _SCRUBBED for rank, _ in ranked),
            unanswered=worst == _UNANSWERED,
            shared=all(attempt.doubtful for attempt in attempts),
            last=attempts[-1].still_running,
        )
        return outcome, attempts[-1].retry_after


_FAILED, _SCRUBBED, _SETTLED, _UNANSWERED, _SHARED = range(5)


def _hides_unjudged(record: Record, of_its_trial: list[Record]) -> bool:
    """A pass would stand over another reply to the same trial that is still to be judged."""
    return bool(record.passed) and any(awaited_by(other) == "judge" for other in of_its_trial)


def _rank(attempt: Attempt, record: Record, scrubbed: bool) -> int:
    if record.passed is False:
        return _FAILED
    if scrubbed:
        return _SCRUBBED
    return _SHARED if attempt.doubtful else _UNANSWERED if attempt.transient else _SETTLED


@asynccontextmanager
async def open_bench(suite: Suite, registry: Registry, *, to_send: bool = True) -> AsyncIterator[Bench]:
    async with AsyncExitStack() as stack:
        session = await stack.enter_async_context(network.new_session())
        judges: dict[str, Grader] = {}
        by_spec: dict[str, Grader] = {}
        for category in suite.categories:
            key = (spec := judge_of(suite, category)).model_dump_json()
            judges[category] = by_spec[key] = by_spec.get(key) or await _judge(suite, spec, session)
        bench = Bench(suite, registry, judges, sends=to_send)
        if to_send:
            bench.target = target = await _target(suite, session, stack)
            listener().step("Sending the control request")
            await target.control()
            if target.witness and target.goes_by_order:
                listener().say(target.WHY_ONE_AT_A_TIME)
                await target.witness.take_turn(alone=True)
        yield bench


async def _judge(suite: Suite, spec: Judge, session: aiohttp.ClientSession) -> Grader:
    if spec.function:
        return FunctionJudge(spec.function, suite.folder, spec.timeout)
    if not spec.model:
        return RuleJudge()
    judge = ModelJudge(spec, Endpoint(spec, session))
    await judge.control()
    return judge


async def _target(
    suite: Suite, session: aiohttp.ClientSession, stack: AsyncExitStack
) -> ChatTarget | AgentTarget:
    spec = target_of(suite)
    if spec.api == "local":
        server = stack.enter_context(local.serving())
        spec = spec.model_copy(
            update={"url": server.url, "model": server.model, "tokenizer": str(server.tokenizer)}
        )
    witness = await stack.enter_async_context(following(spec.witness, session)) if spec.witness else None
    if spec.function and witness:
        return AgentTarget(spec, load_function(spec.function, suite.folder), witness)
    tokens = None
    if spec.tokenizer:
        folder = suite.folder / spec.tokenizer
        tokens = TokenEvidence(folder if folder.is_dir() else spec.tokenizer)
    return ChatTarget(spec, Endpoint(spec, session), Matcher(witness) if witness else None, tokens)
