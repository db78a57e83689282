"""Writes each payload's hash into its manifest, and leaves the rest of the file as it was."""

import codecs
import csv
import gzip
import io
import json
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import yaml

from litmus_pipeline.files.tables import TableReader, delimited, reader_for, structured
from litmus_pipeline.files.tables.documents import find_item_nodes, find_rows
from litmus_pipeline.files.tables.values import normalize_name
from litmus_pipeline.files.text import display_path, is_utf8, open_bytes, read_text
from litmus_pipeline.files.yaml_text import TextLoader, parse_yaml
from litmus_pipeline.manifest.reading import manifest_columns, read_manifest
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.source import TableFile


def seal(path: Path, spec: TableFile) -> pa.Table:
    """Write the hashes into the file, and return the manifest.

    The file is replaced only if the new one reads back as the same manifest.
    """
    manifest = read_manifest(path, spec, check_hashes=False).table
    content = _Sealer(path, spec, manifest["payload_sha256"].to_pylist()).rewrite()
    if path.suffix.lower() == ".gz":
        content = gzip.compress(content)
    with TemporaryDirectory(dir=path.resolve().parent, prefix=".seal-") as folder:
        draft = Path(folder, path.name)
        draft.write_bytes(content)
        if not _is_sealed_copy(draft, spec, manifest):
            raise _cannot_seal(path)
        shutil.copymode(path, draft)
        draft.replace(path.resolve())
    return manifest


def _cannot_seal(path: Path) -> InputError:
    return InputError(
        f"{display_path(path)}: it cannot be sealed without changing it. Save it as JSON Lines."
    )


def _is_sealed_copy(draft: Path, spec: TableFile, manifest: pa.Table) -> bool:
    """True if the draft holds this manifest, with a hash for every probe."""
    try:
        read_back = read_manifest(draft, spec)
    except InputError:
        return False
    return not read_back.unsealed and read_back.table.equals(manifest)


class _Sealer:
    """Rewrites one manifest in its own format, giving each probe in turn the next hash."""

    def __init__(self, path: Path, spec: TableFile, hashes: Iterable[str]) -> None:
        self._path = path
        self._encoding = spec.encoding
        self._expected = manifest_columns(spec)
        self._hashes = iter(hashes)

    def rewrite(self) -> bytes:
        """Return the file's new content, not compressed, in its old encoding and with any BOM it had."""
        reader = reader_for(self._path)
        if reader is structured.read_parquet:
            return self._rewrite_parquet()
        rewriters: dict[TableReader, Callable[[str], str]] = {
            structured.read_jsonl: self._rewrite_jsonl,
            structured.read_json: self._rewrite_json,
            structured.read_yaml: self._rewrite_yaml,
            delimited.read_csv: self._rewrite_csv,
        }
        with open_bytes(self._path) as stream:
            bom = codecs.BOM_UTF8 if stream.read(3) == codecs.BOM_UTF8 else b""
        text = rewriters[reader](read_text(self._path, self._encoding))
        encoding = "utf-8" if is_utf8(self._encoding) else self._encoding
        return bom + text.encode(encoding, "backslashreplace")

    def _hash_column(self, names: Iterable[str]) -> str:
        """Return the hash column's name as it is spelled among `names`, or else the name to add."""
        wanted = self._expected.mapped_name("payload_sha256")
        for name in names:
            if normalize_name(name) == normalize_name(wanted):
                return name
        return wanted

    def _own_items(self, document: Any) -> list[dict[str, Any]]:
        items, are_copies = find_rows(document, display_path(self._path), self._expected)
        if are_copies:
            raise _cannot_seal(self._path)
        return items

    def _rewrite_jsonl(self, text: str) -> str:
        lines = text.split("\n")
        for index, line in enumerate(lines):
            if line.strip():
                item = json.loads(line.removeprefix("\ufeff"))
                item[self._hash_column(item)] = next(self._hashes)
                ending = "\r" if line.endswith("\r") else ""
                lines[index] = json.dumps(item, ensure_ascii=line.isascii()) + ending
        return "\n".join(lines)

    def _rewrite_json(self, text: str) -> str:
        document = json.loads(text)
        for item in self._own_items(document):
            item[self._hash_column(item)] = next(self._hashes)
        return json.dumps(document, indent=2, ensure_ascii=text.isascii()) + "\n"

    def _rewrite_yaml(self, text: str) -> str:
        """Edit the text in place, so that comments and block styles survive."""
        document, _ = parse_yaml(text, display_path(self._path), TextLoader)
        items = self._own_items(document)
        try:
            root = yaml.compose(text, yaml.SafeLoader)  # the C parser's marks do not count characters
        except yaml.YAMLError as error:  # this parser is stricter, as about tabs
            raise _cannot_seal(self._path) from error
        newline = "\r\n" if "\r\n" in text else "\n"
        pieces = []
        copied_to = 0
        for item, node in zip(items, find_item_nodes(document, root, items), strict=True):
            name = self._hash_column(item)
            entry = f'{name}: "{next(self._hashes)}"'
            entries = {key.value: (key, value) for key, value in node.value}
            if name in entries:  # replace it
                key, value = entries[name]
                start, end = key.start_mark.index, value.end_mark.index
            else:  # insert it before the last key
                last_key, _ = node.value[-1]
                start = end = last_key.start_mark.index
                entry += ", " if node.flow_style else newline + " " * last_key.start_mark.column
            pieces += [text[copied_to:start], entry]
            copied_to = end
        return "".join([*pieces, text[copied_to:]])

    def _rewrite_csv(self, text: str) -> str:
        header = delimited.find_header(self._path, self._encoding, self._expected)
        assert header, "a manifest with probes has a header"
        original = io.StringIO(text, newline="")
        sealed = io.StringIO(newline="")
        for _ in range(header.line - 1):  # the title
            sealed.write(original.readline())
        ending = "\r\n" if original.readline().endswith("\r\n") else "\n"
        # The writer quotes a carriage return only if it is part of the line ending.
        quoting = csv.QUOTE_ALL if ending == "\n" and "\r" in text else csv.QUOTE_MINIMAL
        writer = csv.writer(sealed, delimiter=header.delimiter, lineterminator=ending, quoting=quoting)  # type: ignore[arg-type]
        name = self._hash_column(header.names)
        names = header.names if name in header.names else [*header.names, name]
        writer.writerow(names)
        for _, fields in delimited.numbered_rows(original, display_path(self._path), header):
            if not delimited.is_blank(fields):
                fields = (fields + [""] * len(names))[: len(names)]  # pad or cut it to the header's width
                fields[names.index(name)] = next(self._hashes)
            writer.writerow(fields)
        return sealed.getvalue()

    def _rewrite_parquet(self) -> bytes:
        with open_bytes(self._path) as stream:
            table = pq.read_table(stream)
        columns = dict(zip(table.column_names, table.columns, strict=True))
        columns[self._hash_column(columns)] = list(self._hashes)
        sealed = io.BytesIO()
        pq.write_table(pa.table(columns), sealed)
        return sealed.getvalue()
