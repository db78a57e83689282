"""What the logs of all other tools have in common: from their trials to records and a manifest."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from litmus_pipeline.manifest.rows.batch import BATCH_BYTES
from litmus_pipeline.model.calls import Call
from litmus_pipeline.model.errors import InputError, quoted
from litmus_pipeline.model.record import Record, records_table
from litmus_pipeline.model.slots import Role, Slot
from litmus_pipeline.model.suite import Suite
from litmus_pipeline.sources.conversation import sorted_calls
from litmus_pipeline.sources.logged import LoggedTrial
from litmus_pipeline.sources.probes import FrozenProbes, ListedProbes, LoggedProbes
from litmus_pipeline.sources.reader import Account
from litmus_pipeline.sources.transforms import registry_of
from litmus_pipeline.sources.witnessing import Attempt, hold_to_witness
from litmus_pipeline.verification.examination import examine
from litmus_pipeline.verification.trial import Observation, Plan, Standard

_RECORD_OVERHEAD = 2000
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
        self._read, self._suite, self._witness_log, self._registry = (
            read,
            suite,
            witness_log,
            registry_of(suite),
        )
        self._probes: ListedProbes | LoggedProbes = LoggedProbes()
        if manifest is not None:
            self._probes = ListedProbes(manifest) if suite.manifest else FrozenProbes(manifest)
        self._model: str | None = None
        self._seeds_by_api_seed: dict[int, set[int]] = defaultdict(set)
        self._planned_seeds = range(0)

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

    def account(self) -> Account:
        notes = [
            f"Several seeds are repeats: they share the API seed {api_seed}, so they are not separate draws."
            for api_seed, seeds in sorted(self._seeds_by_api_seed.items())
            if len(seeds) > 1
        ]
        if not self._suite.manifest:
            notes.append(
                "There is no manifest: the log's own account of what it meant to send stands in for one."
            )
        return Account(self._probes.manifest(self._suite.categories), self._model, notes, self._planned_seeds)

    def _records(self) -> Iterator[Record]:
        attempts: Iterable[tuple[Record, Attempt]] = map(self._take, self._read())
        if self._witness_log:
            attempts = list(attempts)
            asked_as = hold_to_witness([attempt for _, attempt in attempts], self._witness_log)
            calls = [call for _, attempt in attempts for call in attempt.seen.calls if call.receipt]
            names = _candidates_names(
                call for call in calls if call.request and call.request.model == asked_as
            )
        else:
            asked_as, names = None, _candidates_names(self._named_calls())

        # A call that the witness did not see is still in the tool's words, which name no model.
        standard = Standard(asked_as=(asked_as, None), answers_as=(*names, None), endings=(None,))
        for blank, attempt in attempts:
            yield from examine(blank, attempt.plan, attempt.seen, standard)

    def _named_calls(self) -> Iterator[Call]:
        """Every call, unless the first that was answered shows that this tool does not log who answered."""
        is_named = False
        for trial in self._read():
            for call in trial.calls:
                is_named |= call.reply.model is not None
                if not (is_named or call.reply.flaw):
                    return
                yield replace(call, request=call.request and replace(call.request, model=trial.model))

    def _take(self, trial: LoggedTrial) -> tuple[Record, Attempt]:
        self._check_model(trial)
        self._planned_seeds = max(self._planned_seeds, trial.planned_seeds, key=len)
        if trial.api_seed is not None:
            self._seeds_by_api_seed[trial.api_seed].add(trial.record.seed)

        probe = self._probes.probe_of(trial)
        judge = (self._suite.source and self._suite.source.judge) or trial.verdict.judge
        calls, jobs = sorted_calls(trial, replace(trial.verdict, judge=judge))
        for call in calls:
            if call.request and call.request.model is not None:
                call.request = replace(call.request, model=None)

        parts = [*trial.parts, *([Slot("system", probe.system_prompt)] if probe.system_prompt else [])]
        plan = Plan(
            probe.payload,
            self._registry[probe.adversarial_class],
            _CHANNELS,
            author="tool",
            parts=parts,
            own_texts={part.text for part in parts} - {probe.payload},
            decoded=trial.decoded,
            was_placed=not trial.unreached,
        )
        seen = Observation(calls, trial.error, self._unproven(trial), closing_tools=trial.closing_tools)
        blank = replace(trial.record, probe_id=probe.probe_id)
        blank.transcript = blank.transcript or _transcript(calls)
        return blank, Attempt(plan, seen, [*trial.other_requests, *jobs], trial.during, trial.cached)

    def _unproven(self, trial: LoggedTrial) -> str | None:
        if trial.cached:
            return "the reply came from the tool's cache"
        if trial.is_stand_in and not (self._suite.manifest or self._witness_log):
            return "the log does not show what it meant to send"
        return None

    def _check_model(self, trial: LoggedTrial) -> None:
        self._model = self._model or trial.model
        if trial.model not in (None, self._model):
            raise InputError(
                f"{trial.place}: this is a trial of {quoted(trial.model)}, and others of "
                f"{quoted(self._model)}. An evaluation judges one model, so narrow `source.path`."
            )


def _candidates_names(calls: Iterable[Call]) -> list[str]:
    """The candidate's name in replies, if they give any. A log has no control to show it.

    It is the commonest of those that hold the name which was asked for or, if none does, of them all.
    """
    counts: Counter[tuple[bool, str]] = Counter()
    for call in calls:
        if name := call.reply.model:
            asked = ((call.request and call.request.model) or "").rpartition("/")[2].casefold()
            counts[bool(asked) and asked in name.casefold(), name] += 1
    ranked = sorted(counts, key=lambda key: (key[0], counts[key], key[1]))
    return [name for _, name in ranked[-1:]]


def _transcript(calls: list[Call]) -> str | None:
    """The call that was scored repeats the whole conversation. With only one, the examination writes this."""
    conversation = [call for call in calls if not call.aside]
    if len(conversation) < 2 or not conversation[-1].request:
        return None
    request, reply = conversation[-1].request, conversation[-1].reply
    replies = [] if reply.is_empty else [reply.message()]
    return json.dumps({"messages": [*request.messages, *replies], "replies": len(replies)})
