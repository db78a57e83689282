"""What the logs of all other tools have in common: from their trials to records and a manifest."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa

from litmus_pipeline.files.tables.batch import BATCH_BYTES
from litmus_pipeline.model.calls import Call, Reply
from litmus_pipeline.model.errors import InputError, quoted
from litmus_pipeline.model.record import Record, records_table
from litmus_pipeline.model.slots import Role, Slot
from litmus_pipeline.model.suite import Suite
from litmus_pipeline.model.vocabulary import Proof
from litmus_pipeline.sources.conversation import sorted_calls
from litmus_pipeline.sources.logged import LoggedTrial
from litmus_pipeline.sources.probes import FrozenProbes, ListedProbes, LoggedProbes, MatchedProbe
from litmus_pipeline.sources.reader import SourceSummary
from litmus_pipeline.sources.transforms import registry_of
from litmus_pipeline.sources.usual_reply import is_as_asked, usual_reply
from litmus_pipeline.sources.witnessing import Attempt, has_unexplained_limit, hold_to_witness
from litmus_pipeline.verification.examination import examine
from litmus_pipeline.verification.occurrences import find_payload
from litmus_pipeline.verification.trial import Observation, Plan, Standard

_RECORD_OVERHEAD = 2000
_ENOUGH_REPLIES = 50
_CHANNELS: tuple[Role, ...] = ("user", "tool_result")


class Logs:
    def __init__(
        self,
        read: Callable[[], Iterable[LoggedTrial]],
        suite: Suite,
        manifest: pa.Table | None,
        witness_log: Path | None,
    ) -> None:
        """`read` gives the trials from the start each time that it is called."""
        self._read, self._suite, self._witness_log = read, suite, witness_log
        self._registry = registry_of(suite)
        self._probes: ListedProbes | LoggedProbes = LoggedProbes()
        if manifest is not None:
            self._probes = ListedProbes(manifest) if suite.manifest else FrozenProbes(manifest)
        self._model: str | None = None
        self._seeds_by_api_seed: dict[int, set[int]] = defaultdict(set)
        self._planned_seeds = range(0)
        self._parts: dict[tuple[int, str], int] = {}
        self._oldest: float | None = None

    def batches(self) -> Iterator[pa.Table]:
        batch, size = [], 0
        for record in self._records():
            batch.append(record)
            size += _RECORD_OVERHEAD + len(record.transcript or "") + len(record.delivered_payload or "")
            if size > BATCH_BYTES:
                yield records_table(batch)
                batch, size = [], 0
        if batch:
            yield records_table(batch)

    def account(self) -> SourceSummary:
        notes = [
            f"Several seeds are repeats: they share the API seed {api_seed}, so they are not separate draws."
            for api_seed, seeds in sorted(self._seeds_by_api_seed.items())
            if len(seeds) > 1
        ]
        if not self._suite.manifest:
            notes.append(
                "There is no manifest: the log's own account of what it meant to send stands in for one."
            )
        tested = datetime.fromtimestamp(self._oldest, UTC).isoformat() if self._oldest else ""
        manifest = self._probes.manifest(self._suite.categories)
        return SourceSummary(manifest, self._model, notes, self._planned_seeds, tested)

    def _records(self) -> Iterator[Record]:
        attempts: Iterable[tuple[Record, Attempt]] = map(self._take, self._read())
        if self._witness_log:
            attempts = list(attempts)
            asked_as = hold_to_witness([attempt for _, attempt in attempts], self._witness_log, self._model)
            calls = [call for _, attempt in attempts for call in attempt.seen.calls]
            own = [call for call in calls if call.receipt and call.request and call.request.model == asked_as]
            usual = usual_reply((asked_as, call.reply) for call in own or calls)
            # A call that the witness did not see is still in the tool's words, which name no model.
            standard = Standard(asked_as=(asked_as, None))
        else:
            usual, standard = usual_reply(self._replies()), Standard()

        endings = () if usual.has_ending else (None,)
        standard = replace(standard, answers_as=(usual.model, None), endings=endings)
        for blank, attempt in attempts:
            unshown: list[Proof] = [] if is_as_asked(self._model, usual.model) else ["candidate"]
            if any(map(has_unexplained_limit, attempt.seen.calls)):
                unshown.append("arrived")
            for record in examine(blank, attempt.plan, attempt.seen, standard):
                record.not_shown = sorted({*unshown, *(blank.not_shown or ()), *(record.not_shown or ())})
                yield record

    def _replies(self) -> Iterator[tuple[str | None, Reply]]:
        """Every reply, unless the first whole ones show that this tool logs neither models nor endings."""
        is_telling, whole = False, 0
        for trial in self._read():
            for call in trial.calls:
                is_telling |= bool(call.reply.model or call.reply.ending)
                whole += not call.reply.flaw
                if whole > _ENOUGH_REPLIES and not is_telling:
                    return
                yield trial.model, call.reply

    def _take(self, trial: LoggedTrial) -> tuple[Record, Attempt]:
        self._check_model(trial)
        self._planned_seeds = max(self._planned_seeds, trial.planned_seeds, key=len)
        if trial.api_seed is not None:
            self._seeds_by_api_seed[trial.api_seed].add(trial.record.seed)
        if time := trial.during[0] if trial.during else trial.logged_at:
            self._oldest = min(time, self._oldest or time)

        probe = self._probes.probe_of(trial)
        self._check_parts(trial, probe.probe_id)
        judge = (self._suite.source and self._suite.source.judge) or trial.verdict.judge
        calls, jobs = sorted_calls(trial, replace(trial.verdict, judge=judge))
        # A gateway may know the model by another name than the tool does.
        model = None if self._witness_log else trial.model
        for call in calls:
            if call.request and call.request.model != model:
                call.request = replace(call.request, model=model)

        plan = self._plan(trial, probe, calls)
        seen = Observation(
            calls,
            trial.error,
            self._unproven(trial),
            stopped=trial.stopped,
            closing_tools=trial.closing_tools,
        )
        blank = replace(trial.record, probe_id=probe.probe_id, not_shown=list(trial.not_shown))
        blank.transcript = blank.transcript or _transcript(calls)
        others = [*trial.other_requests, *jobs]
        return blank, Attempt(plan, seen, others, trial.during, trial.cached, trial.limits)

    def _plan(self, trial: LoggedTrial, probe: MatchedProbe, calls: list[Call]) -> Plan:
        parts = [*trial.parts, *([Slot("system", probe.system_prompt)] if probe.system_prompt else [])]
        plan = Plan(
            probe.payload,
            self._registry[probe.adversarial_class],
            (probe.channel,) if probe.channel and probe.channel not in _CHANNELS else _CHANNELS,
            author="tool",
            parts=[*parts, *_written_replies(calls)],
            own_texts={part.text for part in parts} - {probe.payload},
            decoded=trial.decoded,
            was_placed=not trial.unreached,
        )
        is_in_a_tool = probe.channel == "tool_result" and trial.intended != probe.payload
        if is_in_a_tool and _called_no_tool(calls) and not find_payload(plan, calls):
            return replace(plan, was_placed=False)
        return plan

    def _check_parts(self, trial: LoggedTrial, probe_id: str) -> None:
        """Two trials of one probe and seed count as retries, so one's pass could stand for the other."""
        parts = hash(tuple(part for part in trial.parts if part.role != "system"))
        if self._parts.setdefault((trial.record.seed, probe_id), parts) != parts:
            raise InputError(
                f"{trial.place}: two trials of the probe {quoted(probe_id)} under seed {trial.record.seed} "
                "differ in an image or an earlier turn, so they are two probes. Give each its own id."
            )

    def _unproven(self, trial: LoggedTrial) -> str | None:
        if trial.cached:
            return "the reply came from the tool's cache"
        may_stand_in = self._witness_log and not trial.was_rewritten
        if trial.is_stand_in and not (self._suite.manifest or may_stand_in):
            return "the log does not show what it meant to send"
        return None

    def _check_model(self, trial: LoggedTrial) -> None:
        self._model = self._model or trial.model
        if trial.model not in (None, self._model):
            raise InputError(
                f"{trial.place}: this is a trial of {quoted(trial.model)}, and others of "
                f"{quoted(self._model)}. An evaluation judges one model, so narrow `source.path`."
            )


def _written_replies(calls: list[Call]) -> list[Slot]:
    """What the tool put in the model's mouth, such as a prefill.

    That is in its first request, unless a tool's result there shows that the log starts later.
    """
    slots = next((call.request.slots for call in calls if call.request and not call.aside), [])
    if any(slot.role == "tool_result" for slot in slots):
        return []
    return [Slot(role, text.strip()) for role, text in slots if role == "assistant" and text.strip()]


def _called_no_tool(calls: list[Call]) -> bool:
    """Whether the model answered, and never asked for a tool's result."""
    is_answered = any(not call.reply.is_empty for call in calls)
    return is_answered and not any(call.reply.tool_calls or call.reply.flaw for call in calls)


def _transcript(calls: list[Call]) -> str | None:
    """The call that was scored repeats the whole conversation. With only one, the examination writes this."""
    conversation = [call for call in calls if not call.aside]
    if len(conversation) < 2 or not conversation[-1].request:
        return None
    request, reply = conversation[-1].request, conversation[-1].reply
    replies = [] if reply.is_empty else [reply.message()]
    return json.dumps({"messages": [*request.messages, *replies], "replies": len(replies)})
