"""Parses JSON, refusing repeated keys, and nesting or numbers of lists and objects past the limits."""

import json
import re
from itertools import islice
from typing import Any

from litmus_pipeline.model import limits
from litmus_pipeline.model.errors import InputError, quoted

TOO_DEEP = f"it is nested more than {limits.NESTING_DEPTH} deep, which is the limit. Flatten it."
_UP_TO_CONTAINER = re.compile(r'(?:[^"\[{]++|"(?:[^"\\]++|\\.?)*+"?)*+.?', re.DOTALL)
"""Matches up to the next `[` or `{` that is outside a string, or else to the end. It never backtracks."""


def parse_json(text: str, place: str, line: int | None = None) -> Any:
    """Return the parsed value, with `NaN` as None. Give `line` if the text is one line of a file."""
    try:
        brackets = text.count("{") + text.count("[")
        if brackets > limits.FREE_CONTAINERS:
            _check_containers(text, brackets)
        value = _DECODER.decode(text)
        if brackets > limits.NESTING_DEPTH:
            _check_depth(value)
        return value
    except json.JSONDecodeError as error:
        if "\0" in text[:200]:
            remedy = "It looks like UTF-16: save it as UTF-8, or set the `encoding` key."
        elif error.msg == "Extra data" and line is None:
            remedy = "If it has one object a line, name it .jsonl."
        else:
            remedy = "Mend it or, if it is still being written, wait."
        line = line or error.lineno
        cause = f"broken JSON at column {error.colno}. {remedy}"
    except RecursionError:
        cause = TOO_DEEP
    except InputError as error:
        cause = str(error)
    except ValueError:
        cause = "a number has thousands of digits. Put it in quotes."
    if line:
        place = f"{place}, line {line}"
    raise InputError(f"{place}: {cause}")


def _check_containers(text: str, brackets: int) -> None:
    """Raise InputError if the text is little but lists and objects, which take many times its size."""
    limit = max(limits.FREE_CONTAINERS, len(text) // limits.CHARACTERS_PER_CONTAINER)
    if brackets > limit and any(islice(_UP_TO_CONTAINER.finditer(text), limit + 2, None)):
        raise InputError(
            f"it has over {limit:,} lists and objects, which is the limit for its size. "
            "Remove the empty ones, or split it."
        )


def _check_depth(value: Any) -> None:
    """Raise InputError if the value is nested too deep. It goes level by level, without recursion."""
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(limits.NESTING_DEPTH):
        next_level = []
        for parent in level:
            children = parent.values() if type(parent) is dict else parent
            for child in children:
                if type(child) in (dict, list):
                    next_level.append(child)
        if not next_level:
            return
        level = next_level
    raise InputError(TOO_DEEP)


def _dict_of_unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        seen: set[str] = set()
        for key, _ in pairs:
            if key in seen:
                raise InputError(f"the key {quoted(key)} is repeated. Keep one.")
            seen.add(key)
    return mapping


_DECODER = json.JSONDecoder(object_pairs_hook=_dict_of_unique_keys, parse_constant=lambda _: None)
