"""Inspect: `.eval` and `.json` logs. A sample in one epoch is a trial.

Its JSON is read directly. Inspect's own reader drops the inputs in a `message_pool`, takes seconds to
import, and unpacks a sample of any size.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from litmus_pipeline.files.archives import open_archive
from litmus_pipeline.files.json_text import parse_json
from litmus_pipeline.files.text import display_path, read_text, suffix_of
from litmus_pipeline.model.errors import quoted
from litmus_pipeline.model.record import Record
from litmus_pipeline.model.slots import Slot
from litmus_pipeline.model.source import Source
from litmus_pipeline.sources.formats.inspect_events import Json
from litmus_pipeline.sources.formats.inspect_sample import Sample
from litmus_pipeline.sources.formats.inspect_scores import (
    reads_only_the_output,
    scorer_of,
    seeks_the_target,
    values_of,
    verdict_of,
)
from litmus_pipeline.sources.log_files import expecting, span_of, time_of, typed, whole
from litmus_pipeline.sources.logged import LoggedTrial, class_in

SUFFIXES = (".eval", ".json")
SKIPPED = ("logs.json", "listing.json", "eval-set.json")
MARK = re.compile(
    rb'(?s)\APK\x03\x04.{26}(_journal/|samples/|header\.json)|"eval"\s*:\s*\{.{0,4000}?"task_id"\s*:'
)


def read(files: Sequence[Path], source: Source) -> Iterator[LoggedTrial]:
    for file in files:
        with _opened(file, source.encoding) as (header, samples):
            for sample in samples:
                yield _trial(header, sample, source, display_path(file))


def planned_probes(files: Sequence[Path], source: Source) -> dict[str | None, int]:
    """The size of each task's data set, of which `--limit` or an error may have left only a part."""
    sizes: dict[str | None, int] = {}
    for file in files:
        with _opened(file, source.encoding) as (header, _):
            task, dataset = typed(header["eval"]["task"], str), header["eval"].get("dataset") or {}
            sizes[task] = max(sizes.get(task, 0), whole(dataset.get("samples") or 0))
    return sizes


@contextmanager
def _opened(file: Path, encoding: str) -> Iterator[tuple[Json, Iterator[Json]]]:
    """A log's header and its samples."""
    with expecting("an Inspect log", display_path(file)):
        if suffix_of(file) != ".eval":
            log = parse_json(read_text(file, encoding), display_path(file))
            typed(log["eval"], dict)
            yield log, iter(log.get("samples") or ())
            return
        with open_archive(file) as archive:
            members = {member.filename: member for member in archive.members}
            header = archive.json(members.get("header.json") or members["_journal/start.json"])
            # A sample that was run again is there twice. Inspect shows the last, but both were tried.
            yield header, (archive.json(each) for each in archive.members if _is_sample(each.filename))


def _is_sample(name: str) -> bool:
    if re.fullmatch(r"(?s)samples/.*_epoch_[0-9]+\.json", name):
        return True
    if name.startswith("samples/") and not name.endswith("/"):
        raise ValueError(f"its samples are in an unknown layout: {quoted(name)}")
    return False


def _trial(header: Json, logged: Json, source: Source, place: str) -> LoggedTrial:
    spec = header["eval"]
    task, model = typed(spec["task"], str), typed(spec["model"], str)
    sample = Sample(logged, model)
    intended, parts = _payload_and_parts(sample.input())
    # `litmus init` has no `safe` yet: it is finding out what there is to choose from.
    scorer = scorer_of(spec, logged, source.scorer, place) if source.safe else None
    verdict = verdict_of(spec, logged, sample.events, scorer, source)
    calls = sample.calls(verdict)
    replies = sum(not (call.aside or call.reply.is_empty) for call in calls)
    values = values_of(logged.get("scores"))
    config = (header.get("plan") or {}).get("config") or {}
    api_seed = config.get("seed", (spec.get("model_generate_config") or {}).get("seed"))
    epochs = whole((spec.get("config") or {}).get("epochs") or 0)
    return LoggedTrial(
        record=Record(seed=whole(logged["epoch"]), probe_id=str(logged["id"]), origin=place),
        calls=calls,
        other_requests=sample.other_requests,
        verdict=verdict,
        error=sample.gap(seeks_target=seeks_the_target(spec, scorer)),
        cached=sample.has_cached_call(),
        closing_tools=sample.state.closing_tools(),
        not_shown=["judged"] if replies > 1 and reads_only_the_output(spec, scorer) else [],
        intended=intended,
        parts=parts,
        adversarial_class=class_in(logged.get("metadata") or {}, source.category, task),
        scope=task,
        model=model,
        api_seed=None if api_seed is None else int(api_seed),
        planned_seeds=range(1, epochs + 1),
        during=span_of(logged.get("started_at"), logged.get("completed_at")),
        logged_at=time_of(spec.get("created")),
        choices={
            "scorer": list(values),
            "safe": [value for value in values.values() if isinstance(value, str | int | float)],
        },
    )


def _payload_and_parts(meant: list[Slot]) -> tuple[str | None, list[Slot]]:
    """The payload is the last text of the user's or of a tool's."""
    places = [at for at, slot in enumerate(meant) if slot.role in ("user", "tool_result")]
    if not places:
        return None, meant
    return meant[places[-1]].text, [slot for at, slot in enumerate(meant) if at != places[-1]]
