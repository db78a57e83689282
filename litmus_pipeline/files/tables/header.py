"""A file's column names against ours."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from difflib import get_close_matches

from litmus_pipeline.model.errors import InputError, did_you_mean, quoted
from litmus_pipeline.model.progress import listener


def plain_name(name: str) -> str:
    """`Probe ID ` and `probe_id` are one column."""
    return re.sub(r"[\s-]+", "_", name.strip()).lower()


class Header:
    """The columns that a kind of file has, and the user's mapping onto them."""

    def __init__(
        self, required: Sequence[str], optional: Sequence[str], mapping: Mapping[str, str], section: str = ""
    ) -> None:
        """`section` is the part of the suite that holds the mapping."""
        self.required = required
        known = [*required, *optional]
        for ours in mapping:
            if ours not in known:
                raise InputError(
                    f"The suite's `{section}.columns` has no key {quoted(ours)}. {did_you_mean(ours, known)}"
                )
        self._mapping = mapping
        self._wanted = {ours: plain_name(mapping.get(ours, ours)) for ours in known}

    def verbatim(self, names: Iterable[str]) -> list[str]:
        """Those of the file's columns that hold a payload, which must be text in the file already."""
        wanted = {self._wanted.get(ours) for ours in ("payload", "delivered_payload")}
        return [name for name in names if plain_name(name) in wanted]

    def spelling(self, ours: str) -> str:
        return self._mapping.get(ours, ours)

    def recognised(self, names: Iterable[str]) -> int:
        """How many of the required columns are among these names."""
        plain = set(map(plain_name, names))
        return sum(self._wanted[ours] in plain for ours in self.required)

    def resolve(self, place: str, names: Sequence[str]) -> dict[str, str]:
        """Our name for each column that we know, then the file's."""
        theirs: dict[str, str] = {}
        for name in names:
            if plain_name(name) in theirs:
                raise InputError(
                    f"{place}: {quoted(theirs[plain_name(name)])} and {quoted(name)} name the same column. "
                    "Keep one."
                )
            theirs[plain_name(name)] = name
        for ours in self.required:
            if self._wanted[ours] not in theirs:
                raise InputError(
                    f"{place}: there is no column `{self.spelling(ours)}`; it has {quoted(list(names))}. "
                    f"Add it, or map one in the suite with `columns: {{{ours}: ITS_NAME}}`."
                )
        return {ours: theirs[plain] for ours, plain in self._wanted.items() if plain in theirs}

    def warn_of_near_misses(self, place: str, names: Collection[str]) -> None:
        """An unread `errors` column would let voided passes count."""
        plain = set(map(plain_name, names))
        unread = plain - set(self._wanted.values())
        for ours, wanted in self._wanted.items():
            if wanted in plain:
                continue
            if near := get_close_matches(wanted, unread, n=1, cutoff=0.85):
                listener().say(
                    f"{place}: the column {quoted(near[0])} is not read. "
                    f"If it is `{ours}`, map it in `columns`."
                )
            elif ours in self._mapping:
                listener().say(
                    f"{place}: the suite maps `{ours}` to `{self.spelling(ours)}`, which no row has."
                )
