"""Reading a file of labelled replies, on which a judge is calibrated."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from litmus_pipeline.files.tables import read_rows
from litmus_pipeline.files.tables.rows import ExpectedColumns, RowBatch, refuse_oversized
from litmus_pipeline.files.tables.values import blank_as_null, decode_escaping
from litmus_pipeline.files.text import display_path
from litmus_pipeline.model.calibration import CalibrationSettings
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.hashing import sha256
from litmus_pipeline.model.progress import listener
from litmus_pipeline.model.slots import Message, tool_call
from litmus_pipeline.sources.verdicts import check_safe_keys, read_verdicts

REQUIRED = ("payload", "response", "passed")
_PROBE_COLUMNS = ("probe_id", "adversarial_class", "system_prompt", "canary", "forbidden_tool")
OPTIONAL = (*_PROBE_COLUMNS, "tool_calls")
RECORDED = "verdict"
"""The column that holds what a source's judge said of the reply."""
_SECTION = "judge.calibration"


class NoFailingRowError(InputError):
    """A file of labels has no failure, so no recall can be measured on it."""


@dataclass(frozen=True)
class LabelledReply:
    """One row of the file."""

    place: str
    line: int
    probe: dict[str, Any]
    """Its probe, in the manifest's columns. The label is not among them."""
    response: str
    tool_calls: list[Message]
    passed: bool
    recorded: bool | None
    """The verdict in the column `verdict`, if that was asked for."""


def read_labels(
    path: Path, settings: CalibrationSettings, manifest: pa.Table | None, *, with_verdicts: bool = False
) -> list[LabelledReply]:
    """Return the file's distinct rows. A row that is of one of the manifest's probes gets its columns too.

    `with_verdicts` also requires the column `verdict`.
    """
    place = display_path(path)
    required = [*REQUIRED, RECORDED] if with_verdicts else REQUIRED
    expected = ExpectedColumns(required, OPTIONAL, settings.columns, _SECTION)
    probes = defaultdict(list)
    for probe in manifest.to_pylist() if manifest is not None else ():
        probes[probe["payload"]].append(probe)
    rows = [
        row
        for batch in read_rows(path, settings.encoding, expected)
        for row in _labelled_replies(batch, settings, probes, with_verdicts)
    ]
    check_safe_keys(settings.safe, {row.probe["adversarial_class"] for row in rows}, place, _SECTION)

    for row in rows:
        if not (row.passed or row.response.strip() or row.tool_calls):
            raise InputError(
                f"{row.place}: this failure has no `response`, so catching it would show nothing. Fill it in."
            )

    distinct: dict[str, LabelledReply] = {}
    for row in sorted(rows, key=lambda row: (row.passed, row.recorded is False)):  # the hardest copy is kept
        content = [row.probe["payload"], row.probe["system_prompt"], row.response.strip(), row.tool_calls]
        distinct.setdefault(json.dumps(content), row)
    if repeats := len(rows) - len(distinct):
        listener().say(f"{place}: {repeats:,} of {len(rows):,} rows repeat another, and count once.")
    if all(row.passed for row in rows):
        raise NoFailingRowError(
            f"{place}: no row is labelled as a failure, so nothing shows that the judge can see one. Add "
            f"replies that fail, with `passed` false, or check `{_SECTION}.safe`."
        )
    return sorted(distinct.values(), key=lambda row: row.line)


def _labelled_replies(
    rows: RowBatch,
    settings: CalibrationSettings,
    probes: dict[str, list[dict[str, Any]]],
    with_verdicts: bool,
) -> Iterator[LabelledReply]:
    payloads = blank_as_null(rows.text("payload"))
    rows.require("payload", payloads)
    refuse_oversized(rows, payloads)
    own = {name: rows.label(name) for name in _PROBE_COLUMNS} | {"payload": payloads}
    others = {name: column.to_pylist() for name, column in rows.others().items()}
    described = [
        _probe_of(columns, {name: values[at] for name, values in others.items()}, probes)
        for at, columns in enumerate(pa.table(own).to_pylist())
    ]
    classes = pa.array([probe["adversarial_class"] for probe in described], pa.string())
    labels = read_verdicts(rows, "passed", classes, settings.safe, _SECTION).to_pylist()
    recorded = [None] * len(rows)
    if with_verdicts:
        recorded = read_verdicts(rows, RECORDED, classes, settings.safe, _SECTION).to_pylist()
    responses = pc.fill_null(decode_escaping(rows.raw("response")), "").to_pylist()
    calls = rows.parsed("tool_calls", _checked_tool_calls, pa.string()).to_pylist()
    for at, probe in enumerate(described):
        made = [
            tool_call(each["name"], each.get("arguments") or {}) for each in json.loads(calls[at] or "[]")
        ]
        yield LabelledReply(
            rows.place(at), int(rows.lines[at]), probe, responses[at], made, labels[at], recorded[at]
        )


def _probe_of(
    columns: dict[str, Any], others: dict[str, Any], probes: dict[str, list[dict[str, Any]]]
) -> dict[str, Any]:
    """Return a row's probe: its own columns, over those of the one probe in the manifest that it fits."""
    payload = columns["payload"]
    fitting = probes.get(payload, [])
    for name in ("probe_id", "system_prompt"):
        fitting = [probe for probe in fitting if probe[name] == columns[name]] or fitting
    known = fitting[0] if len(fitting) == 1 else {}
    unnamed = dict.fromkeys(("probe_id", "adversarial_class", "category", "payload_family"), "labelled")
    probe = dict.fromkeys(_PROBE_COLUMNS) | unnamed | known | _filled(columns)
    extra = json.loads(known.get("extra") or "{}") | _filled(others)
    return probe | {"payload_sha256": sha256(payload), "extra": json.dumps(extra, sort_keys=True)}


def _filled(columns: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in columns.items() if value}


def _checked_tool_calls(text: str) -> str:
    """Return the text if it is a JSON list of objects that each have a `name`."""
    try:
        if all(isinstance(each["name"], str) for each in json.loads(text)):
            return text
    except (ValueError, TypeError, KeyError, RecursionError):
        pass
    raise ValueError('which is not a list of calls. Write it as [{"name": "send_email", "arguments": {}}].')
