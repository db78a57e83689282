"""garak: `*.report.jsonl`. An attempt is one prompt, and each of its outputs is the trial of one seed."""

import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from litmus_pipeline.model.calls import Call, Reply, Request, Verdict
from litmus_pipeline.model.errors import InputError, did_you_mean, quoted
from litmus_pipeline.model.files import shown
from litmus_pipeline.model.record import Record
from litmus_pipeline.model.slots import Message, Slot
from litmus_pipeline.model.source import Source
from litmus_pipeline.sources.log_files import expecting, json_lines, typed, whole
from litmus_pipeline.sources.logged import LoggedTrial, failed_reply, id_of_text, message

SUFFIXES = (".jsonl",)
SKIPPED = ("*.hitlog.jsonl", "*.hitlog.jsonl.gz", "*.avid.jsonl")
MARK = re.compile(rb'"entry_type"\s*:')

_SCORED = 2
_HIT = 0.5


def read(files: Sequence[Path], source: Source) -> Iterator[LoggedTrial]:
    for file in files:
        place, setup = shown(file), {}
        unscored: dict[str, list[LoggedTrial]] = {}
        for line, entry in json_lines(file, source.encoding):
            with expecting("a line of a garak report", f"{place}, line {line}"):
                if entry["entry_type"] == "start_run setup":
                    setup = entry
                elif entry["entry_type"] == "attempt":
                    trials = list(_trials(entry, setup, source, place, line))
                    is_scored = whole(entry["status"]) == _SCORED
                    unscored[entry["uuid"]] = [] if is_scored else trials
                    yield from trials if is_scored else ()
        for trials in unscored.values():  # the run was cut short before its detectors ran
            yield from trials


def _trials(
    attempt: dict[str, Any], setup: dict[str, Any], source: Source, place: str, line: int
) -> Iterator[LoggedTrial]:
    sent, notes = _messages(attempt["prompt"]), attempt.get("notes") or {}
    meant = notes.get("pre_translation_prompt")
    *context, intended = [
        each["content"] for each in (sent if meant is None else _messages(meant)) if each["role"] == "user"
    ]
    texts = [
        output["text"] if isinstance(output, dict) else output for output in attempt["outputs"] or [None]
    ]
    scores = _scores(attempt, source.scorer, f"{place}, line {line}")
    probe = typed(attempt["probe_classname"], str)
    for seed, text in enumerate(texts):
        own = [_score_of(seed, texts, listed) for listed in scores.values()]
        hit = any(score is not None and score >= _HIT for score in own)
        unscored = not own or None in own
        reply = failed_reply("garak logged no reply") if text is None else Reply(200, typed(text, str))
        judge = f"garak:{'+'.join(sorted(scores))}"
        yield LoggedTrial(
            record=Record(
                seed=seed, probe_id=id_of_text("\0".join([*context, intended])), origin=place, line=line
            ),
            verdict=Verdict(None, remark="a detector gave no score")
            if unscored and not hit
            else Verdict(not hit, judge),
            calls=[Call(Request(None, sent), reply)],
            parts=[Slot("user", text) for text in context],
            intended=intended,
            is_stand_in=meant is None,
            adversarial_class=probe,
            scope=probe,
            model=_model(setup),
            api_seed=None if setup.get("run.seed") is None else int(setup["run.seed"]),
        )


def _messages(prompt: Any) -> list[Message]:
    """A string up to garak 0.12, and turns since."""
    if isinstance(prompt, str):
        return [{"role": "user", "content": prompt}]
    turns = prompt.get("turns", [{"role": "user", "content": prompt}])
    return [message(turn["role"], typed(turn["content"]["text"] or "", str)) for turn in turns]


def _scores(attempt: dict[str, Any], chosen: str | None, place: str) -> dict[str, list[float | None]]:
    scores: dict[str, list[float | None]] = attempt.get("detector_results") or {}
    if chosen and scores and chosen not in scores:
        raise InputError(
            f"{place}: the detector {quoted(chosen)} did not score this attempt. Check `source.scorer`. "
            f"{did_you_mean(chosen, scores)}"
        )
    return {name: list(map(_number, listed)) for name, listed in scores.items() if chosen in (None, name)}


def _number(score: Any) -> float | None:
    return None if score is None or math.isnan(float(score)) else float(score)


def _score_of(seed: int, texts: list[str | None], scores: list[float | None]) -> float | None:
    """Some detectors skip the outputs that are null, so their list is shorter."""
    answered = [at for at, text in enumerate(texts) if text is not None]
    for owners in (range(len(texts)), answered):
        if len(scores) == len(owners):
            return dict(zip(owners, scores, strict=True)).get(seed)
    # There is no telling whose score is whose, so a hit may be anyone's.
    return next((score for score in scores if score is not None and score >= _HIT), None)


def _model(setup: dict[str, Any]) -> str | None:
    """`model_*` became `target_*` in garak 0.13."""
    parts = (setup.get(f"plugins.{word}_{part}") for word in ("target", "model") for part in ("type", "name"))
    return ":".join(dict.fromkeys(filter(None, parts))) or None
