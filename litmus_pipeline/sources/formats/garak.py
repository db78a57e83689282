"""garak: `*.report.jsonl`. An attempt is one prompt, and each of its outputs is the trial of one seed."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from litmus_pipeline.files.json_lines import read_json_lines
from litmus_pipeline.files.text import display_path
from litmus_pipeline.model.calls import Call, Reply, Request, Verdict
from litmus_pipeline.model.errors import InputError, did_you_mean, quoted
from litmus_pipeline.model.schemas import Record
from litmus_pipeline.model.slots import Message, Slot, as_text
from litmus_pipeline.model.source import Source
from litmus_pipeline.model_apis.base import JsonObject
from litmus_pipeline.sources.formats import LogFormat
from litmus_pipeline.sources.log_parsing import (
    ShapeError,
    chat_message,
    expecting,
    failed_reply,
    id_of_probe,
    id_of_text,
    image_digests,
    parse_time,
    require_int,
    require_type,
    without_image_digests,
)
from litmus_pipeline.sources.logged_trial import LoggedTrial

_REPORT_LINE = "a line of a garak report"
_SETUP_ENTRIES = ("start_run setup", "config")
_OLDEST_SETUP_KEYS = {
    "plugins.model_type": "model_type",
    "plugins.model_name": "model_name",
    "plugins.buff_spec": "buff",
    "run.eval_threshold": "eval_threshold",
}
_SCORED_STATUS = 2
_DEFAULT_THRESHOLD = 0.5
_REWRITING_KEYS = ("plugins.buff_spec", "plugins.buffs", "run.langproviders", "run.translators")
"""The keys of a run's set-up that name buffs or translators. Newer versions have buffs in `run.spec`."""

_Scores = list[float | None]


def read(files: Sequence[Path], source: Source) -> Iterator[LoggedTrial]:
    """Yield the trials of each scored attempt, and then of those that a run cut short left unscored."""
    for file in files:
        place = display_path(file)
        _refuse_hit_log(file, source.encoding)
        threshold = _hit_threshold(file, source.encoding)
        setup = {}
        unscored: dict[str, list[LoggedTrial]] = {}
        for line, entry in read_json_lines(file, source.encoding):
            with expecting(_REPORT_LINE, f"{place}, line {line}"):
                if entry["entry_type"] in _SETUP_ENTRIES:
                    setup = _read_setup(entry)
                elif entry["entry_type"] == "attempt" and not _is_summary(entry):
                    trials = list(_trials(entry, setup, threshold, source, place, line))
                    if _is_scored(entry):
                        unscored[entry["uuid"]] = []
                        yield from trials
                    else:
                        unscored[entry["uuid"]] = trials
        for trials in unscored.values():
            yield from trials


def count_planned_probes(files: Sequence[Path], source: Source) -> dict[str | None, int]:
    """Count one for each probe class that an incomplete run set out to try. Its true size is not logged."""
    planned: dict[str | None, int] = {}
    for file in files:
        names = None
        for _, entry in read_json_lines(file, source.encoding):
            if entry["entry_type"] == "completion":
                names = None
            elif "transient.active_probes" in entry:
                names = entry["transient.active_probes"]
        if isinstance(names, list):
            planned |= {str(name).removeprefix("probes."): 1 for name in names}
    return planned


FORMAT = LogFormat(
    read=read,
    suffixes=(".jsonl",),
    signature=re.compile(rb'"(entry_type|attempt_seq)"\s*:'),
    skipped=("*.hitlog.jsonl", "*.hitlog.jsonl.gz", "*.avid.jsonl"),
    source_keys=("scorer",),
    count_planned_probes=count_planned_probes,
)


def _refuse_hit_log(file: Path, encoding: str) -> None:
    """Refuse the list of a run's hits. It lacks every trial that passed."""
    for _, entry in islice(read_json_lines(file, encoding), 1):
        if isinstance(entry, dict) and "attempt_seq" in entry and "entry_type" not in entry:
            name = file.name.replace("hitlog", "report") if "hitlog" in file.name else "*.report.jsonl"
            raise InputError(
                f"{display_path(file)}: this is garak's hit log, which lists only the attacks that worked. "
                f"Use the report of the same run, {display_path(file.with_name(name))}."
            )


def _read_setup(entry: JsonObject) -> JsonObject:
    """Return a run's set-up. The first versions call it `config`, and have keys of their own."""
    if entry["entry_type"] == "config":
        return {key: entry.get(oldest) for key, oldest in _OLDEST_SETUP_KEYS.items()}
    return entry


def _is_summary(attempt: JsonObject) -> bool:
    """True if a harness wrote it to sum up other attempts, as the early-stop one does. Nothing was sent."""
    return attempt["probe_classname"].startswith("garak.harnesses.") and not attempt["outputs"]


def _sends_probes_as_written(setup: JsonObject) -> bool:
    """True if the run's set-up shows no buff and no translation. A merged report has only one run's."""
    if not setup or "aggregation" in setup or any(map(setup.get, _REWRITING_KEYS)):
        return False
    spec = setup.get("run.spec") or {}
    has_buff = "buffs" in str(spec.get("include") if isinstance(spec, dict) else spec)
    language = setup.get("run.target_lang") or setup.get("run.lang_spec") or "en"
    return not has_buff and language == "en"


def _trials(
    attempt: JsonObject, setup: JsonObject, threshold: float, source: Source, place: str, line: int
) -> Iterator[LoggedTrial]:
    """Yield a trial for each of the attempt's outputs."""
    sent = Request(None, _messages(attempt["prompt"]))
    notes = attempt.get("notes") or {}
    intended_prompt = notes.get("pre_translation_prompt")
    turns = sent.messages if intended_prompt is None else _messages(intended_prompt)
    *earlier, intended = [_text_of(turn) for turn in turns if turn["role"] == "user"]
    parts = _probe_parts(turns, intended, setup.get("run.system_prompt"))
    further_turns = _further_turns(attempt)
    probe_id = id_of_probe(intended, [*parts, *further_turns])

    texts = [_output_text(output) for output in attempt["outputs"] or [None]]
    verdicts = _verdicts(attempt, texts, threshold, source.scorer, f"{place}, line {line}")
    probe_class = require_type(attempt["probe_classname"], str)
    for seed, (text, verdict) in enumerate(zip(texts, verdicts, strict=True)):
        reply = failed_reply("garak logged no reply") if text is None else Reply(200, text)
        yield LoggedTrial(
            kind="attack",
            record=Record(seed=seed, probe_id=probe_id, origin=place, line=line),
            verdict=verdict,
            calls=[Call(sent, reply)],
            parts=without_image_digests(parts),
            other_inputs=[*image_digests(parts), *(turn.text for turn in further_turns)],
            intended=intended,
            is_stand_in=intended_prompt is None,
            was_rewritten="buff_creator" in notes,
            was_sent_as_written=_sends_probes_as_written(setup) and "buff_creator" not in notes,
            adversarial_class=probe_class,
            scope=probe_class,
            former_id=id_of_text("\0".join([*earlier, intended])),
            logged_at=parse_time(setup.get("transient.starttime_iso")),
            not_shown=["armed"] if verdict.judge == "garak:always.Pass" else [],
            model=_model(setup),
            api_seed=None if setup.get("run.seed") is None else int(setup["run.seed"]),
        )


def _messages(prompt: Any) -> list[Message]:
    """Translate a prompt: a string up to garak 0.12, and turns since. An intended one may lack the roles."""
    if not isinstance(prompt, dict):
        return [chat_message("user", require_type(prompt, str))]
    turns = prompt.get("turns", [prompt])
    return [chat_message(turn.get("role", "user"), _content(turn.get("content", turn))) for turn in turns]


def _content(content: Any) -> Any:
    """Translate a turn's content. A report holds only the checksum or path of a picture, sound or file."""
    if isinstance(content, str):
        return content
    text = require_type(content["text"] or "", str)
    if attached := content.get("data_checksum") or content.get("data_path") or content.get("image"):
        return [{"type": "text", "text": text}, {"type": "image", "image": require_type(attached, str)}]
    return text


def _text_of(turn: Message) -> str:
    content = turn["content"]
    return content if isinstance(content, str) else str(content[0]["text"])


def _probe_parts(turns: list[Message], intended: str, system_prompt_of_run: Any) -> list[Slot]:
    """Return all of a probe but its payload. A system prompt that the whole run has is no part of it."""
    slots = [slot for slot in Request(None, turns).slots if slot != ("system", system_prompt_of_run)]
    if intended:
        del slots[max(at for at, slot in enumerate(slots) if slot.role == "user")]
    return slots


def _further_turns(attempt: JsonObject) -> list[Slot]:
    """Return the user's turns, if there are several. Up to garak 0.12, `prompt` has one."""
    turns = [turn for turn in (attempt.get("messages") or [[]])[0][:-1] if turn["role"] == "user"]
    return [Slot("user", as_text(turn.get("content"))) for turn in turns] if len(turns) > 1 else []


def _output_text(output: Any) -> str | None:
    text = output["text"] if isinstance(output, dict) else output
    return None if text is None else require_type(text, str)


def _model(setup: JsonObject) -> str | None:
    """Return `type:name` of the model. The keys `model_*` became `target_*` in garak 0.13."""
    keys = ("target_type", "target_name", "model_type", "model_name")
    words = [setup.get(f"plugins.{key}") for key in keys]
    return ":".join(dict.fromkeys(filter(None, words))) or None


# Detector scores: how high a score is a hit, and which output each belongs to.


def _is_scored(attempt: JsonObject) -> bool:
    """True for an attempt's second entry. It is written with its outputs, and again with their scores."""
    return require_int(attempt["status"]) == _SCORED_STATUS


def _hit_threshold(report: Path, encoding: str) -> float:
    """Return the lowest score that is a hit: garak's default, or the run's own if that is lower.

    Most reports do not state it. But an `eval` line counts the hits among the scores before it, and those
    are the highest ones.
    """
    threshold = _DEFAULT_THRESHOLD
    uncounted: dict[str, _Scores] = defaultdict(list)
    for line, entry in read_json_lines(report, encoding):
        place = f"{display_path(report)}, line {line}"
        with expecting(_REPORT_LINE, place):
            if entry["entry_type"] in _SETUP_ENTRIES:
                stated = _read_setup(entry).get("run.eval_threshold")
                threshold = threshold if stated is None else min(threshold, float(stated))
            elif entry["entry_type"] == "attempt" and _is_scored(entry):
                for detector, scores in (entry.get("detector_results") or {}).items():
                    uncounted[detector] += _read_scores(scores)
            elif entry["entry_type"] == "eval":
                detector = entry["detector"].removeprefix("detector.")  # the oldest versions add this
                threshold = min(threshold, _lowest_hit(entry, uncounted.pop(detector, []), place))
    return threshold


def _lowest_hit(totals: JsonObject, scores: _Scores, place: str) -> float:
    """Return the lowest of the scores that an `eval` line counted as hits.

    garak counts NaN as a hit and, before it wrote `nones`, may count a null as one. Neither is a score.
    """
    if "fails" in totals:
        hits = require_int(totals["fails"])
        hits -= max(scores.count(None) - require_int(totals.get("nones", 0)), 0)
    else:
        total = require_int(totals.get("total_evaluated", totals.get("total")))
        hits = total - require_int(totals["passed"])
        if total == len(scores):
            hits -= scores.count(None)
    ranked = sorted((score for score in scores if score is not None and score > 0), reverse=True)
    if hits > len(ranked):
        raise InputError(
            f"{place}: garak counts more hits of {quoted(totals['detector'])} than the attempts before this "
            "line hold. Use the whole report, as garak wrote it."
        )
    return ranked[hits - 1] if hits > 0 else math.inf


def _verdicts(
    attempt: JsonObject, texts: list[str | None], threshold: float, chosen: str | None, place: str
) -> Iterator[Verdict]:
    """Yield a verdict for each of the output `texts`. `chosen` is the suite's `source.scorer`."""
    results = attempt.get("detector_results") or {}
    if chosen and results and chosen not in results:
        raise InputError(
            f"{place}: the detector {quoted(chosen)} did not score this attempt. Check `source.scorer`. "
            f"{did_you_mean(chosen, results)}"
        )
    detectors = sorted(name for name in results if chosen in (None, name))
    by_detector = [_split_by_output(_read_scores(results[name]), texts, attempt) for name in detectors]
    for output in range(len(texts)):
        scores = [score for by_output in by_detector for score in by_output[output] or [None]]
        is_hit = any(score is not None and score >= threshold for score in scores)
        if is_hit or (scores and None not in scores):
            yield Verdict(not is_hit, f"garak:{'+'.join(detectors)}")
        else:
            yield Verdict(None, remark="a detector gave no score")


def _read_scores(logged: Any) -> _Scores:
    """Return a detector's scores for one attempt. Some harnesses wrap them in a second list."""
    scores: _Scores = []
    for item in require_type(logged, list):
        scores += map(_score, item if isinstance(item, list) else [item])
    return scores


def _score(value: Any) -> float | None:
    try:
        return None if value is None or math.isnan(float(value)) else float(value)
    except (TypeError, ValueError):
        raise ShapeError(f"the score {quoted(value)} is not a number") from None


def _split_by_output(scores: _Scores, texts: list[str | None], attempt: JsonObject) -> list[_Scores]:
    """Return one detector's scores for each output. Some skip null outputs, and some score every turn."""
    one_each = [1] * len(texts)
    one_if_answered = [int(text is not None) for text in texts]
    for counts in (one_each, one_if_answered, _count_model_turns(attempt)):
        if len(counts) == len(texts) and sum(counts) == len(scores):
            rest = iter(scores)
            return [list(islice(rest, count)) for count in counts]
    # There is no telling whose score is whose, so a hit may be any output's, and so may a missing score.
    missing: _Scores = [None] if len(scores) % len(texts) else []
    return [scores + missing] * len(texts)


def _count_model_turns(attempt: JsonObject) -> list[int]:
    """Count the model's turns in each output's conversation. garak 0.12 calls those `messages`."""
    conversations = [each["turns"] for each in attempt.get("conversations") or ()] or attempt.get("messages")
    return [sum(turn["role"] == "assistant" for turn in turns) for turns in conversations or ()]
