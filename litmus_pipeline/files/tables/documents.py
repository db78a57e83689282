"""JSON and YAML files that hold a list of rows, alone or under one key."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from litmus_pipeline.files.json_text import parse_json
from litmus_pipeline.files.tables.batch import Chunk, chunk_of
from litmus_pipeline.files.tables.header import Header
from litmus_pipeline.files.text import display_path, read_text
from litmus_pipeline.files.yaml_text import TextLoader, parse_yaml
from litmus_pipeline.model import limits
from litmus_pipeline.model.errors import InputError

_BATCH_ROWS = 20_000


def read_json(path: Path, encoding: str, header: Header) -> Iterator[Chunk]:
    text = read_text(path, encoding)
    items = items_of(parse_json(text, display_path(path)), display_path(path), header) if text.strip() else []
    return _chunks(items, range(1, len(items) + 1), "item", path, header)


def read_yaml(path: Path, encoding: str, header: Header) -> Iterator[Chunk]:
    document, root = parse_yaml(read_text(path, encoding, limits.YAML_BYTES), display_path(path), TextLoader)
    items = items_of(document, display_path(path), header) if document else []
    return _chunks(
        items, [node.start_mark.line + 1 for node in item_nodes(document, root, items)], "line", path, header
    )


def items_of(document: Any, place: str, header: Header) -> list[dict[str, Any]]:
    items = document
    if isinstance(document, dict):
        lists = [value for value in document.values() if isinstance(value, list) and dict in map(type, value)]
        if header.recognised(document) == len(header.required):
            items = [document]
        elif len(lists) == 1:
            items = lists[0]
    if not isinstance(items, list):
        raise InputError(
            f"{place}: this must be a list of objects with the keys {', '.join(header.required)}, "
            "alone or under one key."
        )
    for number, item in enumerate(items, 1):
        if not isinstance(item, dict):
            raise InputError(f"{place}, item {number}: each item must be an object with named keys. Mend it.")
    return items


def item_nodes(document: Any, root: Any, items: list[dict[str, Any]]) -> list[Any]:
    """The YAML node of each item."""
    if not items:
        return []
    if items is document:
        return list(root.value)
    return next((list(node.value) for key, node in root.value if document[key.value] is items), [root])


def _chunks(
    items: list[dict[str, Any]], lines: Sequence[int], unit: str, path: Path, header: Header
) -> Iterator[Chunk]:
    for start in range(0, len(items), _BATCH_ROWS):
        batch = slice(start, start + _BATCH_ROWS)
        yield chunk_of(items[batch], lines[batch], unit, display_path(path), header)
