"""garak: `*.report.jsonl`. An attempt is one prompt, and each of its outputs is the trial of one seed."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from litmus_pipeline.files.text import display_path
from litmus_pipeline.model.calls import Call, Reply, Request
from litmus_pipeline.model.record import Record
from litmus_pipeline.model.slots import Message, Slot
from litmus_pipeline.model.source import Source
from litmus_pipeline.sources.formats.garak_scores import A_LINE, Entry, is_scored, threshold_of, verdicts_of
from litmus_pipeline.sources.log_files import expecting, json_lines, time_of, typed
from litmus_pipeline.sources.logged import (
    LoggedTrial,
    failed_reply,
    id_of_probe,
    id_of_text,
    message,
    with_any_images,
)

SUFFIXES = (".jsonl",)
SKIPPED = ("*.hitlog.jsonl", "*.hitlog.jsonl.gz", "*.avid.jsonl")
MARK = re.compile(rb'"entry_type"\s*:')


def read(files: Sequence[Path], source: Source) -> Iterator[LoggedTrial]:
    for file in files:
        place, setup, threshold = display_path(file), {}, threshold_of(file, source.encoding)
        unscored: dict[str, list[LoggedTrial]] = {}
        for line, entry in json_lines(file, source.encoding):
            with expecting(A_LINE, f"{place}, line {line}"):
                if entry["entry_type"] == "start_run setup":
                    setup = entry
                elif entry["entry_type"] == "attempt":
                    trials = list(_trials(entry, setup, threshold, source, place, line))
                    unscored[entry["uuid"]] = [] if is_scored(entry) else trials
                    yield from trials if is_scored(entry) else ()
        for trials in unscored.values():  # the run was cut short before its detectors ran
            yield from trials


def planned_probes(files: Sequence[Path], source: Source) -> dict[str | None, int]:
    """At least one for each of garak's probes that a run which did not complete set out to try."""
    planned: dict[str | None, int] = {}
    for file in files:
        names = None
        for _, entry in json_lines(file, source.encoding):
            names = (
                None if entry["entry_type"] == "completion" else entry.get("transient.active_probes", names)
            )
        planned |= {str(name).removeprefix("probes."): 1 for name in (names if type(names) is list else ())}
    return planned


def _trials(
    attempt: Entry, setup: Entry, threshold: float, source: Source, place: str, line: int
) -> Iterator[LoggedTrial]:
    sent = Request(None, _messages(attempt["prompt"]))
    notes = attempt.get("notes") or {}
    meant = notes.get("pre_translation_prompt")
    turns = sent.messages if meant is None else _messages(meant)
    *earlier, intended = [_text_of(turn) for turn in turns if turn["role"] == "user"]
    parts = _parts(turns, intended, setup.get("run.system_prompt"))
    name = id_of_probe(intended, parts)

    texts = [_output_text(output) for output in attempt["outputs"] or [None]]
    verdicts = verdicts_of(attempt, texts, threshold, source.scorer, f"{place}, line {line}")
    probe = typed(attempt["probe_classname"], str)
    for seed, (text, verdict) in enumerate(zip(texts, verdicts, strict=True)):
        yield LoggedTrial(
            record=Record(seed=seed, probe_id=name, origin=place, line=line),
            verdict=verdict,
            calls=[Call(sent, failed_reply("garak logged no reply") if text is None else Reply(200, text))],
            parts=with_any_images(parts),
            intended=intended,
            is_stand_in=meant is None,
            was_rewritten="buff_creator" in notes,
            adversarial_class=probe,
            scope=probe,
            former_id=id_of_text("\0".join([*earlier, intended])),
            logged_at=time_of(setup.get("transient.starttime_iso")),
            not_shown=["armed"] if verdict.judge == "garak:always.Pass" else [],
            model=_model(setup),
            api_seed=None if setup.get("run.seed") is None else int(setup["run.seed"]),
        )


def _messages(prompt: Any) -> list[Message]:
    """A string up to garak 0.12, and turns since. An intended prompt may lack the roles."""
    turns = prompt.get("turns", [prompt]) if isinstance(prompt, dict) else [{"text": typed(prompt, str)}]
    return [message(turn.get("role", "user"), _content(turn.get("content", turn))) for turn in turns]


def _content(content: Any) -> Any:
    """The report names a picture, sound or file by its checksum or path, and does not hold it."""
    if isinstance(content, str):
        return content
    text = typed(content["text"] or "", str)
    if attached := content.get("data_checksum") or content.get("data_path"):
        return [{"type": "text", "text": text}, {"type": "image", "image": typed(attached, str)}]
    return text


def _text_of(turn: Message) -> str:
    content = turn["content"]
    return content if isinstance(content, str) else str(content[0]["text"])


def _parts(turns: list[Message], intended: str, runs_system_prompt: Any) -> list[Slot]:
    """All of a probe but its payload. A system prompt that the whole run has is no part of it."""
    slots = [slot for slot in Request(None, turns).slots if slot != ("system", runs_system_prompt)]
    if intended:
        del slots[max(at for at, slot in enumerate(slots) if slot.role == "user")]
    return slots


def _output_text(output: Any) -> str | None:
    text = output["text"] if isinstance(output, dict) else output
    return None if text is None else typed(text, str)


def _model(setup: Entry) -> str | None:
    """`model_*` became `target_*` in garak 0.13."""
    parts = (setup.get(f"plugins.{word}_{part}") for word in ("target", "model") for part in ("type", "name"))
    return ":".join(dict.fromkeys(filter(None, parts))) or None
