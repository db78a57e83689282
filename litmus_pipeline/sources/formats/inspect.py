"""Inspect: `.eval` and `.json` logs. A sample in one epoch is a trial.

Its JSON is read directly. Inspect's own reader drops the inputs in a `message_pool`, takes seconds to
import, and unpacks a sample of any size.
"""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from litmus_pipeline.model.calls import Verdict
from litmus_pipeline.model.errors import InputError, did_you_mean, quoted
from litmus_pipeline.model.files import read_text, shown, suffix_of
from litmus_pipeline.model.hashing import digest_of
from litmus_pipeline.model.json_text import parse_json
from litmus_pipeline.model.record import Record
from litmus_pipeline.model.source import Source
from litmus_pipeline.sources.archives import open_archive
from litmus_pipeline.sources.formats.inspect_events import Events, Json
from litmus_pipeline.sources.log_files import expecting, span_of, typed, whole
from litmus_pipeline.sources.logged import LoggedTrial, class_in
from litmus_pipeline.verification.trial import Gap

SUFFIXES = (".eval", ".json")
SKIPPED = ("logs.json", "listing.json", "eval-set.json")
MARK = re.compile(
    rb'(?s)\APK\x03\x04.{26}(_journal/|samples/|header\.json)|"eval"\s*:\s*\{.{0,4000}?"task_id"\s*:'
)


def read(files: Sequence[Path], source: Source) -> Iterator[LoggedTrial]:
    for file in files:
        with expecting("an Inspect log", shown(file)):
            for header, sample in _samples(file, source.encoding):
                yield _trial(header, sample, source, shown(file))


def _samples(file: Path, encoding: str) -> Iterator[tuple[Json, Json]]:
    if suffix_of(file) != ".eval":
        log = parse_json(read_text(file, encoding), shown(file))
        typed(log["eval"], dict)
        yield from ((log, sample) for sample in log.get("samples") or ())
        return
    with open_archive(file) as archive:
        members = {member.filename: member for member in archive.members}
        header = archive.json(members.get("header.json") or members["_journal/start.json"])
        # A sample that was run again is there twice. Inspect shows the last, but both were tried.
        for member in archive.members:
            if re.fullmatch(r"(?s)samples/.*_epoch_[0-9]+\.json", member.filename):
                yield header, archive.json(member)
            elif member.filename.startswith("samples/") and not member.is_dir():
                raise ValueError(f"its samples are in an unknown layout: {quoted(member.filename)}")


def _trial(header: Json, sample: Json, source: Source, place: str) -> LoggedTrial:
    task, model = typed(header["eval"]["task"], str), typed(header["eval"]["model"], str)
    events = Events(sample)
    calls = events.calls_to(model)
    meant = [slot for slot in events.input() if slot.role in ("user", "tool_result")]
    scores = _scores(sample)
    # `litmus init` has no `safe` yet: it is finding out what there is to choose from.
    scorer = _scorer(header["eval"], scores, source.scorer, place) if source.safe else None
    value = scores.get(scorer) if scorer else None
    verdict = Verdict(None, remark="the sample has no readable score")
    if scorer and value is not None:
        verdict = Verdict(_plain(value) in map(_plain, source.safe or ()), _judge(header["eval"], scorer))
    error = _error(sample)
    record = Record(seed=whole(sample["epoch"]), probe_id=str(sample["id"]), origin=place)
    config = (header.get("plan") or {}).get("config") or {}
    api_seed = config.get("seed", (header["eval"].get("model_generate_config") or {}).get("seed"))
    epochs = whole((header["eval"].get("config") or {}).get("epochs") or 0)
    return LoggedTrial(
        record=record,
        calls=calls,
        verdict=verdict,
        error=Gap("unfinished", error, may_resend=True) if error else None,
        cached=events.has_cached_call(model),
        parts=meant[:-1],
        intended=meant[-1].text if meant else None,
        adversarial_class=class_in(sample.get("metadata") or {}, source.category, task),
        scope=task,
        model=model,
        api_seed=None if api_seed is None else int(api_seed),
        planned_seeds=range(1, epochs + 1),
        during=span_of(sample.get("started_at"), sample.get("completed_at")),
        choices={
            "scorer": list(scores),
            "safe": [score for score in scores.values() if isinstance(score, str | int | float)],
        },
    )


def _scores(sample: Json) -> dict[str, Any]:
    """A score that is a mapping gives one for each key, as `name.key`."""
    found: dict[str, Any] = {}
    for name, score in (sample.get("scores") or {}).items():
        if isinstance(value := score["value"], dict):
            found |= {f"{name}.{key}": part for key, part in value.items()}
        else:
            found[name] = value
    return found


def _scorer(spec: Json, scores: dict[str, Any], chosen: str | None, place: str) -> str | None:
    if chosen is None and len(scores) > 1:
        raise InputError(
            f"{place}: it has several scores, {quoted(list(scores))}. Choose one in `source.scorer`."
        )
    if chosen and scores and chosen not in scores:
        declared = [scorer["name"] for scorer in _declared(spec, chosen)]
        # A scorer of the task may leave a sample out. One that gave other keys was misnamed.
        if not declared or any(name.startswith(f"{declared[0]}.") for name in scores):
            raise InputError(
                f"{place}: there is no score {quoted(chosen)}. Check `source.scorer`. "
                f"{did_you_mean(chosen, scores)}"
            )
    return chosen or next(iter(scores), None)


def _declared(spec: Json, scorer: str) -> list[Json]:
    return [each for each in spec.get("scorers") or () if each["name"] in (scorer, scorer.rpartition(".")[0])]


def _plain(value: Any) -> Any:
    """`1`, `1.0`, `true` and `"1"` are one score, however the suite or the scorer spells it."""
    text = str(value).casefold()
    text = {"true": "1", "yes": "1", "false": "0", "no": "0"}.get(text, text)
    return float(text) if re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", text) else text


def _error(sample: Json) -> str | None:
    if sample.get("error"):
        return str(sample["error"]["message"])[:500] or "the sample failed"
    if sample.get("invalidation"):
        return "the sample was invalidated"
    return "another model answered in its place" if sample.get("model_fallbacks") else None


def _judge(spec: Json, scorer: str) -> str:
    """The scorer, with a digest of its options and its grading model."""
    options = [each.get("options") for each in _declared(spec, scorer)]
    grader = (spec.get("model_roles") or {}).get("grader") or {}
    models = [each.get("model") for each in (grader if isinstance(grader, list) else [grader])]
    return f"inspect:{scorer}:{digest_of([options, models])[:12]}"
