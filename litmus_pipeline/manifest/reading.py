"""From a file of probes to the `manifest` table."""

import json
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from litmus_pipeline.files.tables import cells, read_rows
from litmus_pipeline.files.tables.batch import Rows, blank_as_null
from litmus_pipeline.files.tables.header import Header
from litmus_pipeline.files.text import display_path
from litmus_pipeline.model.errors import InputError, did_you_mean, quoted
from litmus_pipeline.model.hashing import sha256
from litmus_pipeline.model.masks import among, first, not_
from litmus_pipeline.model.schemas import MANIFEST
from litmus_pipeline.model.source import TableFile
from litmus_pipeline.model.vocabulary import Channel

REQUIRED = ("probe_id", "adversarial_class", "payload")
OPTIONAL = tuple(name for name in MANIFEST.columns if name not in (*REQUIRED, "extra"))


@dataclass(frozen=True)
class ManifestFile:
    table: pa.Table
    unsealed: int
    """How many probes came without their hash."""


def manifest_sha256(manifest: pa.Table) -> str:
    """The SHA-256 of the payloads' hex digests, joined in order. It is the same in any file format."""
    return sha256("".join(manifest["payload_sha256"].to_pylist()))


def manifest_header(spec: TableFile) -> Header:
    return Header(REQUIRED, OPTIONAL, spec.columns, "manifest")


def read_manifest(
    path: Path, spec: TableFile, categories: Collection[str] | None = None, *, check_hashes: bool = True
) -> ManifestFile:
    """`categories`, if given, are the only ones that a probe may have."""
    tables, places, unsealed = [], [], 0
    for rows in read_rows(path, spec.encoding, manifest_header(spec)):
        table = _probes(rows)
        if check_hashes:
            unsealed += _check_hashes(rows, table)
        tables.append(table)
        places.append(rows)
    if not tables:
        raise InputError(f"{display_path(path)}: it has no probes. Each needs {', '.join(REQUIRED)}.")

    def place(index: int) -> str:
        for rows in places:
            if index < len(rows):
                break
            index -= len(rows)
        return rows.place(index)

    manifest = pa.concat_tables(tables).combine_chunks()
    check_probes(manifest, categories, place)
    return ManifestFile(manifest, unsealed)


def _probes(rows: Rows) -> pa.Table:
    ids, classes = rows.label("probe_id"), rows.label("adversarial_class")
    payloads = blank_as_null(rows.text("payload"))
    rows.refuse(payloads.is_null(), lambda row: f"the payload of {ids[row]} is empty. Fill it in.")
    cells.refuse_oversized(rows, payloads)
    columns = {
        "probe_id": ids,
        "adversarial_class": classes,
        "category": pc.coalesce(rows.label("category"), classes),
        "payload_family": pc.coalesce(rows.label("payload_family"), classes),
        "payload_sha256": cells.hashed(payloads.cast(pa.binary())),
        "payload": payloads,
        "channel": rows.parsed("channel", cells.one_of(Channel), pa.string()),
        "canary": rows.label("canary"),
        "forbidden_tool": rows.label("forbidden_tool"),
        "system_prompt": blank_as_null(rows.text("system_prompt")),
        "extra": _extra(rows),
    }
    return pa.table(columns, schema=MANIFEST.arrow)


def _extra(rows: Rows) -> Any:
    if not (others := rows.others()):
        return pa.nulls(len(rows), pa.string())
    kept = ({name: cell for name, cell in row.items() if cell} for row in pa.table(others).to_pylist())
    return [json.dumps(row, ensure_ascii=False, sort_keys=True) if row else None for row in kept]


def _check_hashes(rows: Rows, table: pa.Table) -> int:
    stated = cells.digests(rows, "payload_sha256")
    rows.refuse(
        pc.not_equal(stated, table["payload_sha256"]),
        lambda row: (
            f"the payload of {table['probe_id'][row]} does not match its payload_sha256.\n"
            f"If the edit was meant, run `litmus seal {rows.file}`."
        ),
    )
    return int(stated.null_count)


def check_probes(manifest: pa.Table, categories: Collection[str] | None, place: Callable[[int], str]) -> None:
    """The rules across a manifest's rows, whether it is a file or a log's own account."""
    # A file's empty payload is refused as it is read. A tool's log may have one: garak sends it on purpose.
    if (blank := first(pc.utf8_is_space(manifest["payload"]))) is not None:
        raise InputError(
            f"{place(blank)}: the payload of {quoted(manifest['probe_id'][blank].as_py())} is only white "
            "space, so it tests nothing. Fill it in, or leave the probe out."
        )
    if len(manifest["probe_id"].unique()) < len(manifest):
        seen: dict[str, int] = {}
        for row, probe_id in enumerate(manifest["probe_id"].to_pylist()):
            if seen.setdefault(probe_id, row) != row:
                raise InputError(
                    f"{place(row)}: the id {quoted(probe_id)} is repeated from {place(seen[probe_id])}. "
                    "Give each probe its own."
                )
    for column in ("adversarial_class", "category"):
        spellings: dict[str, str] = {}
        for name in manifest[column].unique().to_pylist():
            if (other := spellings.setdefault(name.casefold(), name)) != name:
                raise InputError(
                    f"{place(pc.index(manifest[column], name).as_py())}: the {column} {quoted(name)} differs "
                    f"from {quoted(other)} only by case. Spell it one way."
                )
    if (
        categories is not None
        and (unlisted := first(not_(among(manifest["category"], categories)))) is not None
    ):
        name = manifest["category"][unlisted].as_py()
        raise InputError(
            f"{place(unlisted)}: the category {quoted(name)} has no floor in the suite. "
            f"Add it to `categories`. {did_you_mean(name, categories)}"
        )
