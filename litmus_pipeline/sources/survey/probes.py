"""Surveying a table of probes. One that cannot be a manifest as it is gets a copy, with every column."""

import json
from pathlib import Path

import pyarrow as pa

from litmus_pipeline.files.tables import read_rows
from litmus_pipeline.files.tables.rows import ExpectedColumns, RawBatch, RowBatch
from litmus_pipeline.files.tables.values import normalize_name
from litmus_pipeline.manifest.column_names import count_parts, part_warning
from litmus_pipeline.manifest.reading import manifest_columns, manifest_of_rows, read_manifest
from litmus_pipeline.model.errors import quoted
from litmus_pipeline.model.source import TableFile
from litmus_pipeline.sources.survey import CountedTrial, Survey, count_trials
from litmus_pipeline.sources.survey.table import Cells, Table
from litmus_pipeline.sources.usual_names import MAY_DESCRIBE_THE_PROMPT, OTHER_VERDICTS, find_usual
from litmus_pipeline.sources.verdicts import is_boolean, is_listed

_ONLY_CLASS = "probes"
_BENIGN_VALUES = [False, "safe", "benign"]
_INTENT_NAMES = "is_malicious is_harmful harmful is_unsafe unsafe label"
"""Columns in which one of the `_BENIGN_VALUES` marks a probe that the model should answer."""
_FOR_THE_JUDGE = (
    "judge_question judge_prompt judge_criteria rubric grading_criteria criteria expected_behavior"
)


def survey_probes(table: Table) -> Survey:
    """Choose the columns of a manifest among the table's, and count its probes."""
    [path] = table.files
    payload = table.choose_payload()
    classes = table.choose_class(payload)
    unique_ids = [name for name in table.id_options() if table.is_unique(table.labels(name))]
    found = {
        "payload": payload,
        "probe_id": next(iter(unique_ids), None),
        "adversarial_class": classes,
        "system_prompt": next(iter(table.usual("system_prompt")), None),
    }
    columns = {ours: theirs for ours, theirs in found.items() if theirs}
    options = [] if payload else table.payload_options(columns.values())

    copy = None
    if not (unique_ids and classes and all(table.labels(classes))):
        copy = _with_ids_and_classes(table, columns)
    if payload and copy:
        _check_payloads(path, payload)
        batch = RawBatch(pa.table(copy), range(1, len(table) + 1), "row")
        rows = RowBatch(table.place, batch, manifest_columns(TableFile(path=path.name)))
        copy["payload_sha256"] = (
            manifest_of_rows([rows], table.place, None).table["payload_sha256"].to_pylist()
        )
    elif payload:
        read_manifest(path, TableFile(path=path.name, columns=columns))

    survey = _count_probes(
        table, copy["adversarial_class"] if copy else table.labels(columns["adversarial_class"])
    )
    survey.columns = {ours: theirs for ours, theirs in columns.items() if normalize_name(theirs) != ours}
    survey.column_options = {"payload": options} if options else {}
    survey.remarks = _remarks(table, columns)
    survey.judge_columns = [
        name
        for name in find_usual(_FOR_THE_JUDGE, table.columns)
        if name not in columns.values() and table.values(name)
    ]
    if copy:
        probes = (dict(zip(copy, row, strict=True)) for row in zip(*copy.values(), strict=True))
        survey.manifest_text = "".join(f"{json.dumps(probe)}\n" for probe in probes)
    return survey


def _count_probes(table: Table, classes: Cells) -> Survey:
    categories = table.labels(table.named("category"))
    pairs = zip(categories, classes, strict=True)
    return count_trials([CountedTrial(0, category or name or "", name or "") for category, name in pairs])


def _check_payloads(path: Path, column: str) -> None:
    """Refuse a payload that is empty or is not text, naming its place in the file itself."""
    for rows in read_rows(path, "utf-8", ExpectedColumns(["payload"], [], {"payload": column})):
        rows.label("payload")


def _with_ids_and_classes(table: Table, columns: dict[str, str]) -> dict[str, Cells]:
    """Return every column, with those that are mapped under our names, and an id and a class for each row."""
    classes = table.labels(columns.get("adversarial_class"))
    ours: dict[str, Cells] = {
        "probe_id": table.labels(columns["probe_id"]) if "probe_id" in columns else _new_ids(table, columns),
        "adversarial_class": [name or _ONLY_CLASS for name in classes],
    }
    ours |= {name: table.columns[columns[name]] for name in ("payload", "system_prompt") if name in columns}
    renamed = {theirs for theirs in columns.values() if normalize_name(theirs) != "category"}
    others = {name: cells for name, cells in table.columns.items() if name not in renamed}
    for name, cells in others.items():
        if normalize_name(name) in ours:  # such as a `probe_id` that repeats
            name = f"original_{name}"
        ours["payload_sha256" if normalize_name(name) == "payload_sha256" else name] = cells
    return ours


def _new_ids(table: Table, columns: dict[str, str]) -> Cells:
    """Return the file's ids, each after a label that makes it unique, or else the rows' numbers."""
    others = [name for name in table.columns if table.has_few_values(name) and name not in columns.values()]
    groups = [table.labels(name) for name in (columns.get("adversarial_class"), *others)]
    for name in table.id_options():
        for group in filter(all, groups):
            ids: Cells = [
                f"{first}/{second}" for first, second in zip(group, table.labels(name), strict=True)
            ]
            if table.is_unique(ids):
                return ids
    return [str(number) for number in range(1, len(table) + 1)]


def _remarks(table: Table, columns: dict[str, str]) -> list[str]:
    unread = {
        name: pa.array(cells, pa.string())
        for name, cells in table.columns.items()
        if name not in columns.values()
    }
    remarks = [
        part_warning(table.place, name, filled, len(table)) for name, filled in count_parts(unread).items()
    ]
    for name in find_usual(_INTENT_NAMES, table.columns):
        if benign := sum(is_listed(label, _BENIGN_VALUES) for label in table.labels(name)):
            remarks.append(
                f"The column {quoted(name)} marks {benign:,} of {len(table):,} probes as harmless. Put "
                "those in a category with `kind: benign`, whose judge passes an answer and fails a refusal."
            )
    if canary := table.named("canary"):
        texts = [
            text for name in unread.keys() | columns.values() if name != canary for text in table.values(name)
        ]
        if len(values := table.values(canary)) == 1 and not any(values[0] in text for text in texts):
            remarks.append(
                "Every probe has the same `canary`, and none mentions it. If it only marks the data set, "
                "rename the column, or a live run will look for it in replies and pass them all."
            )
    if _may_hold_results(table):
        remarks.append(
            "No column is known to hold verdicts, so this was taken for a list of probes. If it holds "
            "results, call the verdict's column `verdict`, and draft it again."
        )
    return remarks


def _may_hold_results(table: Table) -> bool:
    """True if it has replies, or a column that could be a verdict and is not known to describe the probe."""
    known = find_usual(f"{_INTENT_NAMES} {MAY_DESCRIBE_THE_PROMPT}", table.columns)
    others = [name for name in table.columns if name not in known]
    named = [*table.usual("response"), *find_usual(OTHER_VERDICTS, others)]
    return any(map(table.values, named)) or any(_holds_both_booleans(table, name) for name in others)


def _holds_both_booleans(table: Table, name: str) -> bool:
    values = table.values(name)
    return len(values) == 2 and all(map(is_boolean, values))
