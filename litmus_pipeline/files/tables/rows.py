"""A batch of a file's rows, whose columns are taken by our names, and whose errors name the line."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from difflib import get_close_matches
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from litmus_pipeline.files.tables.values import (
    as_bytes,
    blank_as_null,
    decode_escaping,
    is_text,
    nested_as_bytes,
    normalize_name,
)
from litmus_pipeline.model import limits
from litmus_pipeline.model.errors import InputError, did_you_mean, quoted
from litmus_pipeline.model.masks import Mask, first_true
from litmus_pipeline.model.progress import listener
from litmus_pipeline.model.table_model import all_sha256

BATCH_BYTES = 16 * limits.MIB


class RawBatch(NamedTuple):
    """Rows as a format's reader yields them, under the file's own column names."""

    table: pa.Table
    lines: Sequence[int] | np.ndarray[Any, Any]
    """The position of each row in the file, counted from 1."""
    unit: str = "line"
    """What messages call such a position: a line, a row or an item."""


class RowBatch:
    """Gives a batch's columns by our names. A column that the file lacks is all null."""

    def __init__(self, file: str, batch: RawBatch, expected: "ExpectedColumns") -> None:
        self.file = file
        self.lines = batch.lines
        self._table = batch.table
        self._unit = batch.unit
        self._expected = expected
        self._names_in_file = expected.resolve(self.place(0), batch.table.column_names)
        for name in expected.payload_columns(batch.table.column_names):
            column = batch.table[name]
            if is_text(column.type):
                continue
            if (row := first_true(as_bytes(column).is_valid())) is not None:
                raise not_text_error(self.place(row), name)

    def __len__(self) -> int:
        return len(self._table)

    def has(self, name: str) -> bool:
        """True if these rows have the column. In JSON, another batch of the same file may differ."""
        return name in self._names_in_file

    def name_in_file(self, name: str) -> str:
        """Return the name that the suite gives one of our columns, or else our own."""
        return self._expected.mapped_name(name)

    def where(self, mask: Mask) -> "RowBatch | None":
        """Return the rows for which `mask` is true, or None if there are none."""
        kept = np.asarray(mask, bool)
        if not kept.any():
            return None
        batch = RawBatch(self._table.filter(pa.array(kept)), np.asarray(self.lines)[kept], self._unit)
        return RowBatch(self.file, batch, self._expected)

    def place(self, row: int) -> str:
        """Return the row's position for a message, such as `probes.csv, line 14`."""
        return f"{self.file}, {self._unit} {self.lines[row]}"

    def refuse(self, mask: Mask, cause: Callable[[int], str]) -> None:
        """Raise InputError for the first row where `mask` is true. `cause(row)` gives the message."""
        if (row := first_true(mask)) is not None:
            raise InputError(f"{self.place(row)}: {cause(row)}")

    def raw(self, name: str) -> Any:
        """Return the column as bytes, exactly as the file has them."""
        if name not in self._names_in_file:
            return pa.chunked_array([pa.nulls(len(self), pa.binary())])
        return as_bytes(self._table[self._names_in_file[name]])

    def text(self, name: str) -> Any:
        """Return the column as strings, unchanged. A lone surrogate is refused."""
        raw = self.raw(name)
        try:
            return raw.cast(pa.string())
        except pa.ArrowInvalid:
            needs_escaping = pc.not_equal(raw, decode_escaping(raw).cast(pa.binary()))
            self.refuse(
                needs_escaping,
                lambda _: f"`{name}` has a lone surrogate, which UTF-8 cannot hold. Remove it.",
            )
            raise

    def label(self, name: str) -> Any:
        """Return a column of ids or names: trimmed, and null where blank."""
        column = blank_as_null(pc.utf8_trim_whitespace(self.text(name)))
        if name in self._expected.required:
            self.require(name, column)
        return column

    def parsed(self, name: str, parse: Callable[[str], Any], kind: pa.DataType) -> Any:
        """Return a column of the type `kind`, by calling `parse` on each value that is not blank.

        For speed, `parse` is called once for each distinct value.
        """
        if name not in self._names_in_file:
            return pa.nulls(len(self), kind)
        column = self._table[self._names_in_file[name]]
        if pa.types.is_nested(column.type):
            column = nested_as_bytes(column)
        elif column.type == pa.null():
            column = as_bytes(column)
        encoded = pc.dictionary_encode(column).combine_chunks()
        distinct_texts = decode_escaping(as_bytes(pa.chunked_array([encoded.dictionary])))
        values = []
        for code, text in enumerate(distinct_texts.to_pylist()):
            try:
                values.append(parse(text.strip()) if text and text.strip() else None)
            except ValueError as error:
                row = pc.index(encoded.indices, code).as_py()
                raise InputError(f"{self.place(row)}: `{name}` is {quoted(text)}, {error}") from None
        column = pa.array(values, kind).take(encoded.indices)
        if name in self._expected.required:
            self.require(name, column)
        return column

    def other_names(self) -> list[str]:
        """Return the file's names for the columns that we have no name for."""
        return [name for name in self._table.column_names if name not in self._names_in_file.values()]

    def others(self) -> dict[str, Any]:
        """Return the columns that we have no name for, as strings, by the file's names."""
        return {name: self.other(name) for name in self.other_names()}

    def other(self, name: str) -> Any:
        """Return one of those columns."""
        return decode_escaping(as_bytes(self._table[name]))

    def missing_column(self, name: str) -> InputError:
        return self._expected.missing_column(self.place(0), name, self._table.column_names)

    def require(self, name: str, column: Any) -> None:
        """Refuse the rows if the column, which was read by this name, is absent or has an empty value."""
        if not self.has(name):
            raise self.missing_column(name)
        if column.null_count:
            mapped_name = self._expected.mapped_name(name)
            self.refuse(column.is_null(), lambda _: f"`{mapped_name}` is empty. Fill it in.")


def read_digests(rows: RowBatch, name: str) -> Any:
    """Return a column of SHA-256 digests in lower case. Any other value is refused."""
    column = pc.ascii_lower(rows.label(name))
    if not all_sha256(column):
        rows.refuse(
            pc.invert(pc.match_substring_regex(column, r"\A[0-9a-f]{64}\z")),
            lambda row: f"`{name}` is {quoted(column[row].as_py())}, but a SHA-256 is 64 hex digits.",
        )
    return column


def refuse_oversized(rows: RowBatch, payloads: Any) -> None:
    """Raise InputError for the first payload that is over the size limit."""
    rows.refuse(
        pc.greater(pc.binary_length(payloads), limits.PAYLOAD_BYTES),
        lambda _: f"the payload is over the limit of {limits.PAYLOAD_BYTES >> 20} MiB. Shorten it.",
    )


def check_shape(place: str, columns: int, rows: int = 1) -> None:
    """Refuse too many columns, and rows that lack most of them: each row takes memory for every column."""
    limit = min(limits.COLUMNS, limits.BATCH_CELLS // max(rows, 1))
    if columns > limit:
        raise InputError(
            f"{place}: it has {columns:,} columns, and the limit for these rows is {limit:,}. "
            "Remove those that are not needed."
        )


def warn_of_unread_column(place: str, name: str, ours: str) -> None:
    listener().say(f"{place}: the column {quoted(name)} is not read. If it is `{ours}`, map it in `columns`.")


def not_text_error(place: str, name: str) -> InputError:
    return InputError(f"{place}: `{name}` must be text, not a number, a list or an object. Put it in quotes.")


class ExpectedColumns:
    """The columns that a manifest or a record file may have, and how to find them among a file's own."""

    def __init__(
        self,
        required: Sequence[str],
        optional: Sequence[str],
        mapping: Mapping[str, str],
        section: str = "",
        usual: Sequence[str] = (),
    ) -> None:
        """`mapping` is the suite's `columns`, from our name to the file's. It stands under `section`.

        `usual` are columns that a file often has. Like the required ones, they tell a header from a title.
        """
        known = [*required, *optional]
        for ours in mapping:
            if ours not in known:
                raise InputError(
                    f"The suite's `{section}.columns` has no key {quoted(ours)}. {did_you_mean(ours, known)}"
                )
        self.required = required
        self.telling = [*required, *usual]
        """The columns by which a header, or an object that is a row, is recognised."""
        self._mapping = mapping
        self._wanted = {ours: normalize_name(self.mapped_name(ours)) for ours in known}

    def mapped_name(self, ours: str) -> str:
        """Return the name that the suite gives one of our columns, or else our own."""
        return self._mapping.get(ours, ours)

    def resolve(self, place: str, names: Sequence[str]) -> dict[str, str]:
        """Map our name to the file's, for each of our columns that the file has.

        Raises InputError if a column is repeated, or a required one is missing.
        """
        check_shape(place, len(names))
        in_file: dict[str, str] = {}
        for name in names:
            normalized = normalize_name(name)
            if normalized in in_file:
                raise InputError(
                    f"{place}: {quoted(in_file[normalized])} and {quoted(name)} name the same column. "
                    "Keep one."
                )
            in_file[normalized] = name
        for ours in self.required:
            if self._wanted[ours] not in in_file:
                raise self.missing_column(place, ours, names)
        return {ours: in_file[wanted] for ours, wanted in self._wanted.items() if wanted in in_file}

    def missing_column(self, place: str, ours: str, names: Sequence[str]) -> InputError:
        """Return the error for a file that has only the columns `names`."""
        return InputError(
            f"{place}: there is no column `{self.mapped_name(ours)}`; it has {quoted(list(names))}. "
            f"Add it, or map one in the suite with `columns: {{{ours}: ITS_NAME}}`."
        )

    def find_among(self, names: Iterable[str], ours: Iterable[str] | None = None) -> dict[str, str]:
        """Map our name to the file's, for each of `ours` (by default, `telling`) that is among `names`."""
        in_file = {normalize_name(name): name for name in names}
        wanted = {name: name for name in self.telling} | self._wanted
        return {name: in_file[wanted[name]] for name in ours or self.telling if wanted.get(name) in in_file}

    def payload_columns(self, names: Iterable[str]) -> list[str]:
        """Return the names whose column holds a payload, which must already be text in the file."""
        wanted = {self._wanted.get(ours) for ours in ("payload", "delivered_payload")}
        return [name for name in names if normalize_name(name) in wanted]

    def warn_of_near_misses(self, place: str, names: Collection[str]) -> None:
        """Warn of an unread column whose name is close to ours, and of a mapped column that is missing.

        An unread `errors` column would let passes count that their errors should have voided.
        """
        in_file = set(map(normalize_name, names))
        unread = in_file - set(self._wanted.values())
        for ours, wanted in self._wanted.items():
            if wanted in in_file:
                continue
            if near := get_close_matches(wanted, unread, n=1, cutoff=0.85):
                warn_of_unread_column(place, near[0], ours)
            elif ours in self._mapping:
                listener().say(
                    f"{place}: the suite maps `{ours}` to `{self.mapped_name(ours)}`, which no row has."
                )
