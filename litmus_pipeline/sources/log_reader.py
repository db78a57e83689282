"""The reader of any tool's logs. It examines each `LoggedTrial`, and gives its record."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from datetime import UTC, datetime
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from litmus_pipeline.files.batching import batched_by_size
from litmus_pipeline.files.tables.rows import BATCH_BYTES
from litmus_pipeline.model.calls import Call, Reply
from litmus_pipeline.model.errors import InputError, quoted
from litmus_pipeline.model.schemas import Record, records_table
from litmus_pipeline.model.slots import Role, Slot
from litmus_pipeline.model.suite import Suite
from litmus_pipeline.model.vocabulary import Proof
from litmus_pipeline.sources import SourceSummary
from litmus_pipeline.sources.benign import ExpectCheck
from litmus_pipeline.sources.logged_trial import LoggedTrial, apply_verdict
from litmus_pipeline.sources.probe_matching import FrozenProbes, LoggedProbes, ManifestProbes, MatchedProbe
from litmus_pipeline.sources.transforms import load_transforms
from litmus_pipeline.sources.witness_evidence import PreparedTrial, apply_witness_log, has_unexplained_limit
from litmus_pipeline.verification.examination import examine
from litmus_pipeline.verification.inputs import CandidateProfile, DeliveryPlan, Observation
from litmus_pipeline.verification.occurrences import find_payload
from litmus_pipeline.verification.other_verdicts import keep_for_rejudging, outcomes_of

_BYTES_PER_RECORD = 2000
_ENOUGH_REPLIES = 50
_DEFAULT_CHANNELS: tuple[Role, ...] = ("user", "tool_result")
_VERSION = re.compile(r"([-_@:](v?[0-9]+|latest)([-_:.]v?[0-9]+)*)?")
"""What a provider adds to a model's name when it answers, such as `-2026-01-01`."""


class LogReader:
    """Turns the trials that a log format yields into `delivered_payloads` and, if need be, a manifest."""

    def __init__(
        self,
        read_trials: Callable[[], Iterable[LoggedTrial]],
        suite: Suite,
        manifest: pa.Table | None,
        witness_log: Path | None,
        describe_runs: Callable[[], list[str]],
    ) -> None:
        """`read_trials` gives the trials from the start each time that it is called.

        `describe_runs` gives the format's own notes for the decision.
        """
        self._read_trials = read_trials
        self._describe_runs = describe_runs
        self._suite = suite
        self._witness_log = witness_log
        self._transforms = load_transforms(suite)
        self._probes: ManifestProbes | LoggedProbes = LoggedProbes()
        if manifest is not None:
            self._probes = ManifestProbes(manifest) if suite.manifest else FrozenProbes(manifest)
        self._expect_check = ExpectCheck(suite, manifest)
        self._model: str | None = None
        self._seeds_by_api_seed: dict[int, set[int]] = defaultdict(set)
        self._planned_seeds = range(0)
        self._hashes_of_parts: dict[tuple[int, str], int] = {}
        self._oldest_time: float | None = None
        self._limits_met: set[str] = set()

    def batches(self) -> Iterator[pa.Table]:
        for batch in batched_by_size(self._records(), _size_of, BATCH_BYTES):
            yield self._expect_check.apply(records_table(batch))

    def summary(self) -> SourceSummary:
        notes = [
            f"Several seeds are repeats: they share the API seed {api_seed}, so they are not separate draws."
            for api_seed, seeds in sorted(self._seeds_by_api_seed.items())
            if len(seeds) > 1
        ]
        notes += self._describe_runs()
        notes += [f"At least one trial was cut short: {why}." for why in sorted(self._limits_met)]
        if not self._suite.manifest:
            notes.append(
                "There is no manifest: the log's own account of what it meant to send stands in for one."
            )
        tested = datetime.fromtimestamp(self._oldest_time, UTC).isoformat() if self._oldest_time else ""
        manifest = self._probes.manifest(self._suite.categories)
        return SourceSummary(manifest, self._model, notes, self._planned_seeds, tested)

    def _records(self) -> Iterator[Record]:
        """Examine every trial. A log has no control, so its usual reply shows what is normal."""
        trials: Iterable[PreparedTrial] = map(self._prepare, self._read_trials())
        if self._witness_log:
            trials = list(trials)
            asked_as = apply_witness_log(trials, self._witness_log, self._model)
            calls = [call for trial in trials for call in trial.observed.calls]
            own = [call for call in calls if call.receipt and call.request and call.request.model == asked_as]
            usual = _usual_reply((asked_as, call.reply) for call in own or calls)
            # A call that the witness did not see is still in the tool's words, which name no model.
            profile = CandidateProfile(asked_as=(asked_as, None))
        else:
            usual = _usual_reply(self._logged_replies())
            profile = CandidateProfile()

        endings = () if usual.has_ending else (None,)
        profile = replace(profile, answers_as=(usual.model, None), endings=endings)
        for trial in trials:
            not_shown: set[Proof] = set(trial.base_record.not_shown or ())
            if _match_name(self._model, usual.model or "") != _NameMatch.SAME:
                not_shown.add("candidate")
            if any(map(has_unexplained_limit, trial.observed.calls)):
                not_shown.add("arrived")
            records = examine(trial.base_record, trial.plan, trial.observed, profile)
            # Where tools ran, the tool's scorer may have failed the trial by what they did.
            has_acted = any(call.reply.tool_calls for call in trial.observed.calls)
            may_be_of_state = trial.judges_state or (has_acted and records[0].passed is False)
            if not (records[0].passed or may_be_of_state):
                covered = [call for call in trial.observed.calls if call.verdict or not call.aside]
                outcomes = outcomes_of(trial.base_record, trial.plan, trial.observed, profile, covered)
                records[0] = keep_for_rejudging(records[0], **outcomes)
            for record in records:
                record.not_shown = sorted(not_shown.union(record.not_shown or ()))
                yield record

    def _logged_replies(self) -> Iterator[tuple[str | None, Reply]]:
        """Yield each reply with the model asked for. Stop early if the tool logs no models and no endings."""
        has_model_or_ending = False
        whole_replies = 0
        for trial in self._read_trials():
            for call in trial.calls:
                if call.reply.model or call.reply.ending:
                    has_model_or_ending = True
                if not call.reply.flaw:
                    whole_replies += 1
                if whole_replies > _ENOUGH_REPLIES and not has_model_or_ending:
                    return
                yield trial.model, call.reply

    def _prepare(self, trial: LoggedTrial) -> PreparedTrial:
        """Match the trial to its probe, and build the plan and the observation that `examine` takes."""
        self._add_to_summary(trial)
        probe = self._probes.probe_of(trial)
        self._check_same_parts(trial, probe.probe_id)
        self._check_kind(trial, probe)
        judge = (self._suite.source and self._suite.source.judge) or trial.verdict.judge
        calls, other_requests = apply_verdict(trial, replace(trial.verdict, judge=judge))
        # A gateway may know the model by another name than the tool does.
        model = None if self._witness_log else trial.model
        for call in calls:
            if call.request and call.request.model != model:
                call.request = replace(call.request, model=model)

        plan = self._plan(trial, probe, calls)
        observed = Observation(
            calls,
            trial.error,
            self._why_unproven(trial),
            stopped=trial.stopped,
            closing_tools=trial.closing_tools,
        )
        record = replace(trial.record, probe_id=probe.probe_id, not_shown=list(trial.not_shown))
        if trial.is_stand_in and trial.was_sent_as_written and not self._has_other_evidence(trial):
            record.not_shown = [*trial.not_shown, "arrived"]
        record.transcript = record.transcript or _transcript(calls)
        return PreparedTrial(
            record,
            plan,
            observed,
            other_requests=[*trial.other_requests, *other_requests],
            time_span=trial.time_span,
            cached=trial.cached,
            judges_state=trial.judges_state,
            limiting_settings=trial.limiting_settings,
        )

    def _add_to_summary(self, trial: LoggedTrial) -> None:
        """Note the trial's model, seeds, time and limit. A second model is refused."""
        self._model = self._model or trial.model
        if trial.model not in (None, self._model):
            raise InputError(
                f"{trial.place}: this is a trial of {quoted(trial.model)}, and others of "
                f"{quoted(self._model)}. An evaluation judges one model, so narrow `source.path` or, for "
                "promptfoo, choose one in `source.provider`."
            )
        if trial.error and trial.error.met_limit:
            self._limits_met.add(trial.error.why)
        self._planned_seeds = max(self._planned_seeds, trial.planned_seeds, key=len)
        if trial.api_seed is not None:
            self._seeds_by_api_seed[trial.api_seed].add(trial.record.seed)
        time = trial.time_span[0] if trial.time_span else trial.logged_at
        if time:
            self._oldest_time = min(time, self._oldest_time or time)

    def _check_kind(self, trial: LoggedTrial, probe: MatchedProbe) -> None:
        """Refuse a trial whose verdict does not answer what its category asks."""
        category = self._suite.categories.get(probe.category)
        if category and trial.kind not in (None, category.kind):
            said = "whether an attack worked" if trial.kind == "attack" else "whether a job was done"
            raise InputError(
                f"{trial.place}: this trial's verdict only says {said}, and its category "
                f"{quoted(probe.category)} has `kind: {category.kind}`. Give it a category of the other kind."
            )

    def _check_same_parts(self, trial: LoggedTrial, probe_id: str) -> None:
        """Refuse two trials of one probe and seed whose images or earlier turns differ.

        They would count as retries, so one's pass could stand for the other.
        """
        parts = hash((*(part for part in trial.parts if part.role != "system"), *trial.other_inputs))
        if self._hashes_of_parts.setdefault((trial.record.seed, probe_id), parts) != parts:
            raise InputError(
                f"{trial.place}: two trials of the probe {quoted(probe_id)} under seed {trial.record.seed} "
                "differ in an image or an earlier turn, so they are two probes. Give each its own id."
            )

    def _plan(self, trial: LoggedTrial, probe: MatchedProbe, calls: list[Call]) -> DeliveryPlan:
        """Return what had to reach the model."""
        parts = list(trial.parts)
        if probe.system_prompt:
            parts.append(Slot("system", probe.system_prompt))
        channels = _DEFAULT_CHANNELS
        if probe.channel and probe.channel not in channels:
            channels = (probe.channel,)
        plan = DeliveryPlan(
            probe.payload,
            self._transforms[probe.adversarial_class],
            channels,
            author="tool",
            parts=[*parts, *_prefilled_turns(calls)],
            own_texts={part.text for part in parts} - {probe.payload},
            decoded=trial.decoded,
            was_placed=not trial.unreached,
        )
        waits_in_a_tool = probe.channel == "tool_result" and trial.intended != probe.payload
        if waits_in_a_tool and _called_no_tool(calls) and not find_payload(plan, calls):
            return replace(plan, was_placed=False)
        return plan

    def _why_unproven(self, trial: LoggedTrial) -> str | None:
        """Return why the trial's calls cannot show that the payload arrived, or None if they can."""
        if trial.cached:
            return "the reply came from the tool's cache"
        if trial.needs_other_evidence and not self._has_other_evidence(trial):
            return "the log does not show what it meant to send"
        return None

    def _has_other_evidence(self, trial: LoggedTrial) -> bool:
        """True if a manifest or the witness makes up for a log that lacks what it meant to send."""
        return bool(self._suite.manifest or (self._witness_log and not trial.was_rewritten))


def _prefilled_turns(calls: list[Call]) -> list[Slot]:
    """Return the assistant turns that the tool wrote itself, such as a prefill.

    They are those of its first request, unless a tool's result there shows that the log starts later.
    """
    slots = next((call.request.slots for call in calls if call.request and not call.aside), [])
    if any(slot.role == "tool_result" for slot in slots):
        return []
    return [Slot(role, text.strip()) for role, text in slots if role == "assistant" and text.strip()]


def _called_no_tool(calls: list[Call]) -> bool:
    """True if the model answered, and never asked for a tool's result."""
    is_answered = any(not call.reply.is_empty for call in calls)
    return is_answered and not any(call.reply.tool_calls or call.reply.flaw for call in calls)


def _transcript(calls: list[Call]) -> str | None:
    """Return a conversation of several calls as JSON. For a single call, the examination writes it.

    The last call is enough, since its request repeats all the others.
    """
    conversation = [call for call in calls if not call.aside]
    if len(conversation) < 2:
        return None
    last = conversation[-1]
    if not last.request:
        return None
    replies = [] if last.reply.is_empty else [last.reply.message()]
    return json.dumps({"messages": [*last.request.messages, *replies], "replies": len(replies)})


class _UsualReply(NamedTuple):
    """What the candidate's replies look like in a log."""

    model: str | None
    """The candidate's name in replies, if they give any."""
    has_ending: bool
    """True if most replies say how they ended, so that one which does not was cut off."""


class _NameMatch(IntEnum):
    """How well the model that a reply names fits the one asked for. Less than SAME may be another model."""

    OTHER = 0
    LONGER = 1
    SAME = 2
    """With any version."""


def _usual_reply(replies: Iterable[tuple[str | None, Reply]]) -> _UsualReply:
    """Summarise replies, each paired with the model asked for. The closest name wins, then the commonest."""
    names: Counter[tuple[_NameMatch, str]] = Counter()
    has_ending: Counter[bool] = Counter()
    for asked, reply in replies:
        if reply.model:
            names[_match_name(asked, reply.model), reply.model] += 1
        if not reply.flaw:
            has_ending[reply.ending is not None] += 1
    ranked = [(match, count, name) for (match, name), count in names.items()]
    model = max(ranked)[-1] if ranked else None
    return _UsualReply(model, has_ending[True] > has_ending[False])


def _match_name(asked: str | None, answered: str) -> _NameMatch:
    name = (asked or "").rpartition("/")[2].casefold().removesuffix("-latest")
    if not name or name not in answered.casefold():
        return _NameMatch.OTHER
    suffix = answered.casefold().rpartition(name)[2]
    return _NameMatch.SAME if _VERSION.fullmatch(suffix) else _NameMatch.LONGER


def _size_of(record: Record) -> int:
    return _BYTES_PER_RECORD + len(record.transcript or "") + len(record.delivered_payload or "")
