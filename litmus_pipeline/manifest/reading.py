"""Reads a file of probes into the `manifest` table, and checks it."""

import json
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from litmus_pipeline.files.tables import read_rows
from litmus_pipeline.files.tables.rows import ExpectedColumns, RowBatch, read_digests, refuse_oversized
from litmus_pipeline.files.tables.values import blank_as_null, choice_parser, sha256_column
from litmus_pipeline.files.text import display_path
from litmus_pipeline.manifest.column_names import PART_COLUMNS, count_parts
from litmus_pipeline.model.errors import InputError, did_you_mean, quoted
from litmus_pipeline.model.hashing import sha256
from litmus_pipeline.model.masks import first_true, is_in, not_
from litmus_pipeline.model.schemas import Manifest
from litmus_pipeline.model.source import TableFile
from litmus_pipeline.model.vocabulary import Channel

REQUIRED = ("probe_id", "adversarial_class", "payload")
OPTIONAL = tuple(name for name in Manifest.columns if name not in (*REQUIRED, *PART_COLUMNS, "extra"))
BENIGN_COLUMNS = ("expect", "required_tool")
_KEPT_AS_OWN = (*BENIGN_COLUMNS, *PART_COLUMNS)
"""These are kept among the file's own columns, since only a benign category or a live run reads them."""


@dataclass(frozen=True)
class ManifestFile:
    """The result of reading a manifest."""

    table: pa.Table
    unsealed: int
    """How many probes have no `payload_sha256` in the file."""
    unread_parts: dict[str, int]
    """The other columns that look like parts of the payload, each with the number of probes that fill it."""


def read_manifest(
    path: Path, spec: TableFile, categories: Collection[str] | None = None, *, check_hashes: bool = True
) -> ManifestFile:
    """Read and check a manifest. `categories`, if given, are the only ones that a probe may have."""
    batches = read_rows(path, spec.encoding, manifest_columns(spec))
    return manifest_of_rows(batches, display_path(path), categories, check_hashes=check_hashes)


def manifest_of_rows(
    all_rows: Iterable[RowBatch], file: str, categories: Collection[str] | None, *, check_hashes: bool = True
) -> ManifestFile:
    """Build and check the manifest of a file's rows."""
    batches, tables = [], []
    unsealed = 0
    unread_parts: Counter[str] = Counter()
    for rows in all_rows:
        others = rows.others() | {name: rows.text(name) for name in _KEPT_AS_OWN if rows.has(name)}
        unread_parts.update(count_parts(others))
        probes = _to_probes(rows, others)
        _check_ids_unique(probes, rows.place)  # so that a million copies of a row are never all held
        if check_hashes:
            stated = read_digests(rows, "payload_sha256")
            _check_hashes(rows, probes, stated)
            unsealed += stated.null_count
        batches.append(rows)
        tables.append(probes)
    if not tables:
        raise InputError(f"{file}: it has no probes. Each needs {', '.join(REQUIRED)}.")
    manifest = pa.concat_tables(tables).combine_chunks()
    check_probes(manifest, categories, partial(_place_in_batches, batches))
    return ManifestFile(manifest, unsealed, dict(unread_parts))


def manifest_of_probes(
    probes: Mapping[str, Mapping[str, Any]], places: Mapping[str, str], categories: Collection[str] | None
) -> pa.Table:
    """Build and check the manifest of the probes that a source describes. Both mappings are by probe id.

    They are put in order of id, so that the digest does not depend on the order of the trials.
    """
    ids = sorted(probes)
    rows = []
    for probe_id in ids:
        probe = probes[probe_id]
        derived = {"payload_family": probe["adversarial_class"], "payload_sha256": sha256(probe["payload"])}
        rows.append({"probe_id": probe_id, **probe, **derived})
    manifest = pa.Table.from_pylist(rows, Manifest.arrow)
    check_probes(manifest, categories, lambda row: places[ids[row]])
    return manifest


def manifest_columns(spec: TableFile) -> ExpectedColumns:
    mapped = [name for name in _KEPT_AS_OWN if name in spec.columns]
    return ExpectedColumns(REQUIRED, [*OPTIONAL, *mapped], spec.columns, "manifest")


def manifest_sha256(manifest: pa.Table) -> str:
    """Return the SHA-256 of the payloads' hex digests, joined in order. It is the same in any file format."""
    return sha256("".join(manifest["payload_sha256"].to_pylist()))


def _to_probes(rows: RowBatch, others: dict[str, Any]) -> pa.Table:
    """Return the rows in the manifest's schema, with each payload's hash computed."""
    ids = rows.label("probe_id")
    classes = rows.label("adversarial_class")
    payloads = blank_as_null(rows.text("payload"))
    rows.refuse(payloads.is_null(), lambda row: f"the payload of {ids[row]} is empty. Fill it in.")
    refuse_oversized(rows, payloads)
    columns = {
        "probe_id": ids,
        "adversarial_class": classes,
        "category": pc.coalesce(rows.label("category"), classes),
        "payload_family": pc.coalesce(rows.label("payload_family"), classes),
        "payload_sha256": sha256_column(payloads.cast(pa.binary())),
        "payload": payloads,
        "channel": rows.parsed("channel", choice_parser(Channel), pa.string()),
        "canary": rows.label("canary"),
        "forbidden_tool": rows.label("forbidden_tool"),
        "system_prompt": blank_as_null(rows.text("system_prompt")),
        "extra": extra_column(others, len(rows)),
    }
    columns |= {name: pa.nulls(len(rows), Manifest.arrow.field(name).type) for name in PART_COLUMNS}
    return pa.table(columns, schema=Manifest.arrow)


def extra_column(others: dict[str, Any], length: int) -> Any:
    """Return, for each row, its values in these columns as one JSON object, or null if it has none."""
    if not others:
        return pa.nulls(length, pa.string())
    extra = []
    for row in pa.table(others).to_pylist():
        filled = {name: value for name, value in row.items() if value}
        extra.append(json.dumps(filled, ensure_ascii=False, sort_keys=True) if filled else None)
    return pa.array(extra, pa.string())


def _check_hashes(rows: RowBatch, probes: pa.Table, stated: Any) -> None:
    """Refuse a payload whose hash differs from the one that the file states."""
    rows.refuse(
        pc.not_equal(stated, probes["payload_sha256"]),
        lambda row: (
            f"the payload of {probes['probe_id'][row]} does not match its payload_sha256.\n"
            f"If the edit was meant, run `litmus seal {rows.file}`."
        ),
    )


def _place_in_batches(batches: list[RowBatch], row: int) -> str:
    """Return the file and line of a row that is counted from the start of the first batch."""
    for rows in batches:
        if row < len(rows):
            break
        row -= len(rows)
    return rows.place(row)


def check_probes(manifest: pa.Table, categories: Collection[str] | None, place: Callable[[int], str]) -> None:
    """Check a whole manifest, whether it was read from a file or built from a tool's logs.

    `place(row)` says where a row came from, for the message.
    """
    _check_payloads_not_blank(manifest, place)
    _check_ids_unique(manifest, place)
    _check_spelled_one_way(manifest, "adversarial_class", place)
    _check_spelled_one_way(manifest, "category", place)
    if categories is not None:
        _check_categories_listed(manifest, categories, place)


def _check_payloads_not_blank(manifest: pa.Table, place: Callable[[int], str]) -> None:
    # A file's empty payload is refused as it is read. A tool's log may have one: garak sends it on purpose.
    row = first_true(pc.utf8_is_space(manifest["payload"]))
    if row is not None:
        raise InputError(
            f"{place(row)}: the payload of {quoted(manifest['probe_id'][row].as_py())} is only white "
            "space, so it tests nothing. Fill it in, or leave the probe out."
        )


def _check_ids_unique(manifest: pa.Table, place: Callable[[int], str]) -> None:
    if len(manifest["probe_id"].unique()) == len(manifest):
        return
    first_rows: dict[str, int] = {}
    for row, probe_id in enumerate(manifest["probe_id"].to_pylist()):
        if probe_id in first_rows:
            raise InputError(
                f"{place(row)}: the id {quoted(probe_id)} is repeated from {place(first_rows[probe_id])}. "
                "Give each probe its own."
            )
        first_rows[probe_id] = row


def _check_spelled_one_way(manifest: pa.Table, column: str, place: Callable[[int], str]) -> None:
    spellings: dict[str, str] = {}
    for name in manifest[column].unique().to_pylist():
        first_spelling = spellings.setdefault(name.casefold(), name)
        if name != first_spelling:
            raise InputError(
                f"{place(pc.index(manifest[column], name).as_py())}: the {column} {quoted(name)} differs "
                f"from {quoted(first_spelling)} only by case. Spell it one way."
            )


def _check_categories_listed(
    manifest: pa.Table, categories: Collection[str], place: Callable[[int], str]
) -> None:
    row = first_true(not_(is_in(manifest["category"], categories)))
    if row is not None:
        name = manifest["category"][row].as_py()
        raise InputError(
            f"{place(row)}: the category {quoted(name)} has no floor in the suite. "
            f"Add it to `categories`. {did_you_mean(name, categories)}"
        )
