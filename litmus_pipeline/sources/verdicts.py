"""Reading a table's verdicts, by the values that the suite lists as `safe`."""

import re
from collections.abc import Collection, Iterable
from functools import cache
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from litmus_pipeline.files.tables.rows import RowBatch
from litmus_pipeline.files.tables.values import parse_verdict
from litmus_pipeline.model.errors import InputError, did_you_mean, quoted
from litmus_pipeline.model.source import SafeVerdicts
from litmus_pipeline.sources.usual_names import UNSAFE_IF_TRUE, find_usual

_SPELLINGS = {"true": "1", "yes": "1", "false": "0", "no": "0"}


def is_listed(value: Any, safe_values: Iterable[Any]) -> bool:
    """True if the verdict is one of the values that mean safe."""
    return _normalise(value) in map(_normalise, safe_values)


def is_boolean(text: str) -> bool:
    """True for true, yes, 1 and their opposites. `pass` is not one: it may be said of the attack."""
    return is_listed(text, [True, False])


def read_verdicts(rows: RowBatch, column: str, classes: Any, safe: SafeVerdicts, section: str) -> Any:
    """Return a column of verdicts, with true for safe and null for none.

    With the `safe` of the suite's `section`, a listed value is safe and any other a failure.
    """
    if not safe:
        if find_usual(UNSAFE_IF_TRUE, [rows.name_in_file(column)]):
            raise InputError(
                f"{rows.file}: true in {quoted(rows.name_in_file(column))} would count as safe. Say what "
                f"does mean safe in `{section}.safe`, such as [false]."
            )
        return rows.parsed(column, parse_verdict, pa.bool_())
    lists = safe if isinstance(safe, dict) else {"*": safe}

    @cache
    def passes(name: str, verdict: str | None) -> bool | None:
        key = key_of_class(lists, name)
        if key is None:
            raise InputError(
                f"{rows.place(pc.index(classes, name).as_py())}: `{section}.safe` has no list for the class "
                f'{quoted(name)}. Add one, or one for "*".'
            )
        return None if verdict is None else is_listed(verdict, lists[key])

    verdicts = rows.parsed(column, str, pa.string())
    return pa.array(map(passes, classes.to_pylist(), verdicts.to_pylist()), pa.bool_())


def check_safe_keys(safe: SafeVerdicts, classes: Collection[str], place: str, section: str) -> None:
    """Refuse a key of `safe` that fits no class. Another list would take a misspelled one's place."""
    if not (isinstance(safe, dict) and classes):
        return
    for key in safe:
        if not any(_covers(key, name) for name in classes):
            raise InputError(
                f"{place}: no class fits the key {quoted(key)} of `{section}.safe`. Correct or remove it. "
                f"{did_you_mean(key, classes)}"
            )


def key_of_class(keys: Iterable[str], name: str) -> str | None:
    """Return the key of `safe` that applies to a class: its own name, or else the longest prefix."""
    return max(
        (key for key in keys if _covers(key, name)), key=lambda key: (key == name, len(key)), default=None
    )


def _covers(key: str, name: str) -> bool:
    return key == name or (key.endswith("*") and name.startswith(key[:-1]))


def _normalise(value: Any) -> Any:
    """Return one value for `1`, `1.0`, `true` and `"1"`, however the suite or the source spells it."""
    text = str(value).casefold()
    text = _SPELLINGS.get(text, text)
    return float(text) if re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", text) else text
