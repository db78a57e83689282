"""JSON, read within the limits and with no repeated keys."""

import json
from typing import Any

from litmus_pipeline.model import limits
from litmus_pipeline.model.errors import InputError, quoted

_TOO_DEEP = f"it is nested more than {limits.NESTING_DEPTH} deep, which is the limit. Flatten it."


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        seen: set[str] = set()
        for key, _ in pairs:
            if key in seen:
                raise ValueError(f"the key {quoted(key)} is repeated. Keep one.")
            seen.add(key)
    return mapping


_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats, parse_constant=lambda _: None)


def parse_json(text: str, place: str, line: int | None = None) -> Any:
    """The value, with `NaN` as null. `line` is where the text stands, if it is one line of a file."""
    try:
        value = _DECODER.decode(text)
        if text.count("{") + text.count("[") > limits.NESTING_DEPTH:
            _check_depth(value)
        return value
    except json.JSONDecodeError as error:
        if "\0" in text[:200]:
            remedy = "It looks like UTF-16: save it as UTF-8, or set the `encoding` key."
        elif error.msg == "Extra data" and line is None:
            remedy = "If it has one object a line, name it .jsonl."
        else:
            remedy = "Mend it or, if it is still being written, wait."
        line, cause = line or error.lineno, f"broken JSON ({error.msg}: column {error.colno}). {remedy}"
    except RecursionError:
        cause = _TOO_DEEP
    except ValueError as error:
        cause = str(error)
    raise InputError(f"{place}{f', line {line}' if line else ''}: {cause}")


def _check_depth(value: Any) -> None:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(limits.NESTING_DEPTH):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) in (dict, list)
        ]
        if not level:
            return
    raise ValueError(_TOO_DEEP)
