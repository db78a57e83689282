"""Writing each payload's hash into its manifest, and leaving the rest of the file as it was."""

import codecs
import csv
import gzip
import io
import json
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import yaml

from litmus_pipeline.files.tables import delimited, documents, json_lines, reader_for
from litmus_pipeline.files.tables.header import Header, plain_name
from litmus_pipeline.files.text import display_path, is_utf8, open_bytes, read_text
from litmus_pipeline.files.yaml_text import TextLoader, parse_yaml
from litmus_pipeline.manifest.reading import manifest_header, read_manifest
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.source import TableFile


def seal(path: Path, spec: TableFile) -> pa.Table:
    """Returns the manifest. The file is replaced only if the new one reads back the same."""
    manifest = read_manifest(path, spec, check_hashes=False).table
    sealer = _Sealer(path, spec, iter(manifest["payload_sha256"].to_pylist()))
    content = sealer.sealed()
    with TemporaryDirectory(dir=path.resolve().parent, prefix=".seal-") as folder:
        draft = Path(folder, path.name)
        draft.write_bytes(gzip.compress(content) if path.suffix.lower() == ".gz" else content)
        try:
            back = read_manifest(draft, spec)
        except InputError:
            back = None
        if not back or back.unsealed or not back.table.equals(manifest):
            raise InputError(
                f"{display_path(path)}: it cannot be sealed without changing it. Save it as JSON Lines."
            )
        shutil.copymode(path, draft)
        draft.replace(path.resolve())
    return manifest


class _Sealer:
    def __init__(self, path: Path, spec: TableFile, hashes: Iterator[str]) -> None:
        self._path, self._encoding, self._hashes = path, spec.encoding, hashes
        self._header: Header = manifest_header(spec)

    def sealed(self) -> bytes:
        by_reader: dict[Any, Callable[[str], str]] = {
            json_lines.read: self._json_lines,
            documents.read_json: self._json,
            documents.read_yaml: self._yaml,
            delimited.read: self._csv,
        }
        if not (rewrite := by_reader.get(reader_for(self._path))):
            return self._parquet()
        with open_bytes(self._path) as stream:
            bom = codecs.BOM_UTF8 if stream.read(3) == codecs.BOM_UTF8 else b""
        text = rewrite(read_text(self._path, self._encoding))
        return bom + text.encode("utf-8" if is_utf8(self._encoding) else self._encoding, "backslashreplace")

    def _key(self, names: Any) -> str:
        """The hash column as the file spells it, or as it should be added."""
        wanted = self._header.spelling("payload_sha256")
        return next((name for name in names if plain_name(name) == plain_name(wanted)), wanted)

    def _json_lines(self, text: str) -> str:
        def seal_line(line: str) -> str:
            item = json.loads(line.removeprefix("\ufeff"))
            item[self._key(item)] = next(self._hashes)
            return json.dumps(item, ensure_ascii=line.isascii()) + ("\r" if line.endswith("\r") else "")

        return "\n".join(seal_line(line) if line.strip() else line for line in text.split("\n"))

    def _json(self, text: str) -> str:
        document = json.loads(text)
        for item in documents.items_of(document, display_path(self._path), self._header):
            item[self._key(item)] = next(self._hashes)
        return json.dumps(document, indent=2, ensure_ascii=text.isascii()) + "\n"

    def _yaml(self, text: str) -> str:
        """Edits the text in place, so that comments and block styles survive."""
        document, _ = parse_yaml(text, display_path(self._path), TextLoader)
        items = documents.items_of(document, display_path(self._path), self._header)
        root = yaml.compose(text, yaml.SafeLoader)  # the C parser's marks do not count characters
        newline = "\r\n" if "\r\n" in text else "\n"
        pieces, done = [], 0
        for item, node in zip(items, documents.item_nodes(document, root, items), strict=True):
            name = self._key(item)
            entry = f'{name}: "{next(self._hashes)}"'
            if old := next((pair for pair in node.value if pair[0].value == name), None):
                start, end = old[0].start_mark.index, old[1].end_mark.index
            else:
                mark = node.value[-1][0].start_mark
                start = end = mark.index
                entry += ", " if node.flow_style else newline + " " * mark.column
            pieces += [text[done:start], entry]
            done = end
        return "".join([*pieces, text[done:]])

    def _csv(self, text: str) -> str:
        layout = delimited.find_header(self._path, self._encoding, self._header)
        assert layout, "a manifest with probes has a header"
        stream, sealed = io.StringIO(text, newline=""), io.StringIO(newline="")
        *title, header_line = (stream.readline() for _ in range(layout.line))
        sealed.writelines(title)
        ending = "\r\n" if header_line.endswith("\r\n") else "\n"
        # The writer quotes a carriage return only if it is part of the line ending.
        quoting = csv.QUOTE_ALL if ending == "\n" and "\r" in text else csv.QUOTE_MINIMAL
        writer = csv.writer(sealed, delimiter=layout.delimiter, lineterminator=ending, quoting=quoting)  # type: ignore[arg-type]
        name = self._key(layout.names)
        names = layout.names if name in layout.names else [*layout.names, name]
        writer.writerow(names)
        for _, cells in delimited.cells_by_line(stream, display_path(self._path), layout):
            if not delimited.is_blank(cells):
                cells = (cells + [""] * len(names))[: len(names)]
                cells[names.index(name)] = next(self._hashes)
            writer.writerow(cells)
        return sealed.getvalue()

    def _parquet(self) -> bytes:
        with open_bytes(self._path) as stream:
            table = pq.read_table(stream)
        columns = dict(zip(table.column_names, table.columns, strict=True))
        sealed = io.BytesIO()
        pq.write_table(pa.table(columns | {self._key(columns): list(self._hashes)}), sealed)
        return sealed.getvalue()
