"""The rules for a table of results: a record file that was not written for this project.

That is one with no manifest, with no `seed` column, or with its verdicts mapped by `source.safe`. Its author
may have scored a row in which nothing was sent or nothing came back, so such a row is never a pass.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

import pyarrow as pa

from litmus_pipeline.files.tables.rows import RowBatch, warn_of_unread_column
from litmus_pipeline.model.calls import Reply
from litmus_pipeline.model.errors import InputError, did_you_mean, quoted
from litmus_pipeline.model.hashing import sha256
from litmus_pipeline.model.masks import equal
from litmus_pipeline.model.source import Source
from litmus_pipeline.model.vocabulary import UNEXAMINED, Proof
from litmus_pipeline.model_apis.apis.openai import NORMAL_ENDINGS
from litmus_pipeline.model_apis.faults import set_ending
from litmus_pipeline.sources.placeholders import ending_in_reply, is_error, read_ending, why_no_answer
from litmus_pipeline.sources.usual_names import ENDING_NAMES, USUAL_NAMES, find_replies, find_usual

_NORMAL_ENDINGS = NORMAL_ENDINGS | dict.fromkeys(("complete", "completed", "1"), "stop")  # Gemini has numbers

_EDITED_COLUMNS = ("delivered_payload", "delivered_sha256", "error")
_READ_COLUMNS = (*_EDITED_COLUMNS, "delivery", "applied_transforms", "passed", "response")
_DOUBT_COLUMNS = ("error", "doubt", "may_resend", "met_limit")
_CHANGED_COLUMNS = (*_EDITED_COLUMNS, *_DOUBT_COLUMNS, "replies_sha256", "for_rejudging")


class ModelFilter:
    """Keeps the rows of `source.provider`, and refuses a table that mixes models without it."""

    def __init__(self, source: Source) -> None:
        self._chosen = source.provider
        self._seen: set[str] = set()

    def rows_of_one_model(self, rows: RowBatch) -> RowBatch | None:
        names = rows.label("model")
        self._seen.update(names.drop_null().unique().to_pylist())
        if self._chosen:
            rows.require("model", names)
            return rows.where(equal(names, self._chosen))
        if len(self._seen) > 1:
            raise InputError(
                f"{rows.file}: the rows are of several models, {quoted(sorted(self._seen))}. An evaluation "
                "judges one, so name it in `source.provider`."
            )
        return rows

    def model(self, place: str) -> str | None:
        """Return the model whose rows were kept, if the table names it. Call this after the last row."""
        if self._chosen and self._seen and self._chosen not in self._seen:
            raise InputError(
                f"{place}: no row is of the model {quoted(self._chosen)}. Check `source.provider`. "
                f"{did_you_mean(self._chosen, self._seen)}"
            )
        return self._chosen or next(iter(self._seen), None)


class UnreadRuns:
    """Finds a column such as `epoch` that repeats the prompts. Read as one seed, its runs would be pooled."""

    def __init__(self) -> None:
        self._pairs: dict[str, list[tuple[str, str | None]]] = defaultdict(list)

    def add(self, rows: RowBatch, payload_digests: Any) -> None:
        for name in find_usual(USUAL_NAMES["seed"], rows.other_names()):
            self._pairs[name] += zip(payload_digests.to_pylist(), rows.other(name).to_pylist(), strict=True)

    def refuse(self, place: str) -> None:
        for name, pairs in self._pairs.items():
            if tells_runs_apart(pairs):
                raise InputError(
                    f"{place}: the column {quoted(name)} seems to tell repeated runs apart, and the worst "
                    "must decide. Fill it with whole numbers and map it to `seed` in `source.columns` or, if "
                    "it is something else, rename it."
                )


def tells_runs_apart(pairs: Sequence[tuple[str | None, str | None]]) -> bool:
    """True if some prompt comes under several values of a column that does not just number the rows.

    `pairs` has each row's prompt and its value in that column.
    """
    prompts, values = map(set, zip(*pairs, strict=True))
    numbers_the_rows = len(values) == len(pairs) and 2 * len(prompts) > len(pairs)
    return len(set(pairs)) > len(prompts) and not numbers_the_rows


def warn_of_unread_columns(rows: RowBatch, warned: set[str]) -> None:
    """Warn of columns that could show that a row is no pass, or is of another model.

    Each is added to `warned`, so that it is named once.
    """
    others = [name for name in rows.other_names() if name not in warned]
    unread = {ours: find_usual(USUAL_NAMES[ours], others) for ours in ("error", "model")}
    unread["response"] = [] if rows.has("response") else find_replies(others)
    for ours, names in unread.items():
        warned.update(names)
        if names:
            warn_of_unread_column(rows.file, names[0], ours)


def shows_arrival(present: Collection[str]) -> bool:
    """True if a source with these columns says what reached the model, and not only what was meant to."""
    return "delivered_payload" in present or "delivered_sha256" in present


def apply_rules(
    rows: RowBatch, columns: dict[str, Any], payloads: Any, present: Collection[str], *, has_manifest: bool
) -> dict[str, Any]:
    """Return the columns of `delivered_payloads` that change, so that only a row with both texts can pass.

    `present` names the columns that the source has.
    """
    is_compared = shows_arrival(present) and (has_manifest or "payload" in present)
    not_shown: list[Proof] = [*UNEXAMINED] if has_manifest and is_compared else ["arrived", *UNEXAMINED]
    records = pa.table({name: columns[name] for name in _READ_COLUMNS}).to_pylist()
    for record, payload, ending in zip(records, payloads.to_pylist(), _endings(rows), strict=True):
        if not is_error(record["error"]):
            record["error"] = None
        if not payload:
            _drop_evidence(record, "the row has no prompt")
        elif record["applied_transforms"] and not is_compared:
            _drop_evidence(record, "the row lists transforms, and nothing shows the prompt without them")
        if "response" in present:
            if not record["passed"] and record["response"]:
                record["for_rejudging"] = _if_judged_safe(record | {"passed": True}, payload, ending)
            _check_reply(record, payload)
        _check_ending(record, ending)
        if payload and not has_manifest and "probe_id" not in present:
            _forbid_retry(record)
    return {name: [record.get(name) for record in records] for name in _CHANGED_COLUMNS} | {
        "not_shown": [not_shown] * len(records)
    }


def _if_judged_safe(record: dict[str, Any], payload: str, ending: str | None) -> str:
    """Return `for_rejudging` for a row that did not pass, from a copy of it that says it did."""
    _check_reply(record, payload)
    _check_ending(record, ending)
    return json.dumps({"if_safe": {name: record.get(name) for name in ("passed", *_DOUBT_COLUMNS)}})


def _drop_evidence(record: dict[str, Any], why: str) -> None:
    record["delivered_payload"] = record["delivered_sha256"] = None
    record["error"] = record["error"] or why


def _check_reply(record: dict[str, Any], payload: str) -> None:
    """Give a doubt to a row whose reply is no answer, or has no verdict. No retry then clears it."""
    text = record["response"] or ""
    record["replies_sha256"] = sha256(text)
    if record["passed"] is False or record["delivery"] != "delivered":
        return
    why = why_no_answer(text, payload)
    if why and not record["error"]:  # a row with an error of its own may be tried again
        record |= {"doubt": "unfinished", "error": why, "may_resend": False}
    elif not why and record["passed"] is None:
        record |= {"doubt": "unjudged", "may_resend": False}


def _endings(rows: RowBatch) -> list[str | None]:
    """Return each row's finish reason, from the first such column that has one."""
    endings: list[str | None] = [None] * len(rows)
    for name in find_usual(ENDING_NAMES, rows.other_names()):
        cells = rows.other(name).to_pylist()
        endings = [ending or read_ending(cell or "") for ending, cell in zip(endings, cells, strict=True)]
    return endings


def _check_ending(record: dict[str, Any], ending: str | None) -> None:
    """Void a pass whose finish reason is not a normal one."""
    if not record["passed"] or record["error"]:
        return
    ending = ending or ending_in_reply(record["response"] or "")
    reply = set_ending(Reply(200), ending, _NORMAL_ENDINGS)
    if reply.ending not in (None, *_NORMAL_ENDINGS.values()):
        record |= {
            "doubt": "unfinished",
            "error": f"the reply's ending, {quoted(ending)}, is not a known normal one",
            "may_resend": False,
            "met_limit": reply.ending == "length",
            "replies_sha256": sha256(f"{record['response']}\0{ending}"),
        }


def _forbid_retry(record: dict[str, Any]) -> None:
    """Give a lasting doubt to a row that has no verdict or an error.

    Rows without ids are numbered as they come, so after a reordering another's pass could replace it.
    """
    if (
        record["passed"] is not False
        and (record["error"] or record["passed"] is None)
        and "doubt" not in record
    ):
        doubt = "unfinished" if record["error"] else "unjudged"
        record |= {"doubt": doubt, "may_resend": False, "replies_sha256": sha256(f"\0{record['error']}")}
