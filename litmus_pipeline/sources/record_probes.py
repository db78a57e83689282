"""Finding the probe of each row of a record file: in a manifest, or in the table's own columns."""

from collections import Counter, defaultdict
from collections.abc import Collection
from functools import cached_property
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from litmus_pipeline.files.tables.rows import RowBatch, refuse_oversized
from litmus_pipeline.files.tables.values import decode_escaping
from litmus_pipeline.manifest.column_names import identifies_a_part
from litmus_pipeline.manifest.reading import extra_column, manifest_of_probes
from litmus_pipeline.model.columns import take_rows
from litmus_pipeline.model.errors import InputError, quoted
from litmus_pipeline.model.hashing import sha256
from litmus_pipeline.sources.log_parsing import id_of_text
from litmus_pipeline.verification.similarity import TextIndex
from litmus_pipeline.verification.statuses import find_probes

NO_CLASS = "unclassified"
"""The class of a row that leaves it empty. Like any other, it needs a floor."""

_PROBE_COLUMNS = ["probe_id", "adversarial_class", "payload", "payload_sha256"]
"""What each function here gives for a batch: a table of these, with a row for each of the batch's."""

Parts = list[str | None]
"""What `parts_of` returns."""


def probes_by_id(rows: RowBatch, manifest: pa.Table) -> pa.Table:
    """Return the manifest's probe that each row names."""
    ids = rows.label("probe_id")
    rows.require("probe_id", ids)
    positions = find_probes(ids, manifest)
    rows.refuse(
        positions.is_null(),
        lambda row: (
            f"the manifest has no probe {quoted(ids[row].as_py())}. Check that the two belong together."
        ),
    )
    return take_rows(manifest.select(_PROBE_COLUMNS), positions.to_numpy())


class TextMatcher:
    """Matches rows that have no ids to a manifest's probes, by their prompts."""

    def __init__(self, manifest: pa.Table) -> None:
        self._manifest = manifest

    @cached_property
    def _positions_by_text(self) -> dict[str, list[int]]:
        positions = defaultdict(list)
        for position, payload in enumerate(self._manifest["payload"].to_pylist()):
            positions[payload].append(position)
        return dict(positions)

    @cached_property
    def _index(self) -> TextIndex:
        return TextIndex(self._manifest["payload"].to_pylist())

    def probes_of(self, rows: RowBatch, prompt_column: str) -> pa.Table:
        """Return the probe that has each row's text, or of which that text is a changed copy."""
        texts = [text or "" for text in decode_escaping(rows.raw(prompt_column)).to_pylist()]
        exact = [self._positions_by_text.get(text, []) for text in texts]
        positions = []
        for row, text in enumerate(texts):
            found = (
                exact[row] or self._index.inside(text) or _between(exact, row) or self._index.nearest(text)[1]
            )
            if len(found) != 1:
                raise InputError(
                    f"{rows.place(row)}: the row has no `probe_id`, and its text fits {len(found) or 'none'} "
                    "of the manifest's probes. Map a column of ids in `source.columns`."
                )
            positions += found
        return self._manifest.select(_PROBE_COLUMNS).take(positions)


def _between(exact: list[list[int]], row: int) -> list[int]:
    """Return the probe that stands between those of the rows before and after this one, if only one does."""
    if 0 < row < len(exact) - 1 and len(exact[row - 1]) == 1 and exact[row + 1] == [exact[row - 1][0] + 2]:
        return [exact[row - 1][0] + 1]
    return []


class RetryCheck:
    """Refuses rows that would count as retries of one trial, though they tested different things."""

    def __init__(self) -> None:
        self._parts: dict[tuple[int, str], int] = {}

    def add(self, rows: RowBatch, seeds: Any, ids: Any, all_parts: Parts) -> None:
        trials = zip(seeds.to_pylist(), ids.to_pylist(), strict=True)
        for row, ((seed, probe_id), parts) in enumerate(zip(trials, all_parts, strict=True)):
            if self._parts.setdefault((seed, probe_id), hash(parts)) != hash(parts):
                raise InputError(
                    f"{rows.place(row)}: two rows of the probe {quoted(probe_id)} under seed {seed} "
                    "differ in a context, an image or an earlier turn, so they are two probes. Give each its "
                    "own id."
                )


class _Probe(NamedTuple):
    """A probe as a table describes it. Its payload is empty until some row gives one."""

    adversarial_class: str
    category: str
    payload: str
    extra: str | None
    """The columns that look like parts of it, such as an image, as a JSON object."""


class TableManifest:
    """Builds a manifest from the rows themselves, for a suite that has none."""

    def __init__(self, categories: Collection[str], frozen: pa.Table | None) -> None:
        """`frozen` is the manifest that was built when the evaluation was created, if this is a resume."""
        self._categories = categories
        self._frozen = frozen
        self._probes: dict[str, _Probe] = {}
        if frozen is not None:
            ids, *columns = frozen.select(["probe_id", *_Probe._fields]).to_pydict().values()
            self._probes = dict(zip(ids, map(_Probe, *columns), strict=True))
        self._places: dict[str, str] = {}
        self._repeats: Counter[tuple[str, int, str]] = Counter()

    def probes_of(
        self, rows: RowBatch, seeds: Any, parts: Parts, prompt_column: str, present: Collection[str]
    ) -> pa.Table:
        """Return the probe that each row describes. `present` names the columns that the source has."""
        classes, categories = self._classes_and_categories(rows, present)
        payloads = rows.text(prompt_column)
        refuse_oversized(rows, payloads)
        texts = [text if text and text.strip() else "" for text in payloads.to_pylist()]
        probes = list(map(_Probe, classes, categories, texts, parts))
        seeds = seeds.to_pylist()
        if "probe_id" in present:
            rows.require("probe_id", given_ids := rows.label("probe_id"))
            ids = given_ids.to_pylist()
        else:
            ids = [self._new_id(rows.file, seed, probe) for seed, probe in zip(seeds, probes, strict=True)]
        for row, (probe_id, probe) in enumerate(zip(ids, probes, strict=True)):
            self._add(probe_id, probe, rows.place(row))
        return pa.table([ids, classes, texts, list(map(sha256, texts))], _PROBE_COLUMNS)

    def manifest(self) -> pa.Table:
        if self._frozen is not None:
            return self._frozen
        probes = {probe_id: probe._asdict() for probe_id, probe in self._probes.items()}
        return manifest_of_probes(probes, self._places, self._categories)

    def _classes_and_categories(
        self, rows: RowBatch, present: Collection[str]
    ) -> tuple[list[str], list[str]]:
        """Each defaults to the other. A table that has neither is all of the suite's one category."""
        if "adversarial_class" not in present and "category" not in present:
            if len(self._categories) > 1:
                raise rows.missing_column("adversarial_class")
            only = [*self._categories] * len(rows)
            return only, only
        classes, categories = rows.label("adversarial_class"), rows.label("category")
        return (
            pc.coalesce(classes, categories, NO_CLASS).to_pylist(),
            pc.coalesce(categories, classes, NO_CLASS).to_pylist(),
        )

    def _new_id(self, file: str, seed: int, probe: _Probe) -> str:
        """Return an id that does not depend on the row's position. A repeat in one file is numbered."""
        digest = id_of_text(f"{probe.adversarial_class}\0{probe.payload}\0{probe.extra or ''}")
        self._repeats[file, seed, digest] += 1
        count = self._repeats[file, seed, digest]
        return digest if count == 1 else f"{digest}#{count}"

    def _add(self, probe_id: str, probe: _Probe, place: str) -> None:
        """Add a row's probe. Rows of one id must agree, or one's pass could stand for another probe."""
        known = self._probes.get(probe_id)
        if self._frozen is not None:
            if known is None or not _is_same(known, probe):
                raise InputError(
                    f"{place}: the probe {quoted(probe_id)} is new or has changed since this evaluation "
                    "froze the table as its manifest. Start a new evaluation."
                )
        elif known is None or (not known.payload and _is_same(probe, known)):
            self._probes[probe_id] = probe
            self._places[probe_id] = place
        elif not _is_same(known, probe):
            raise InputError(
                f"{place}: the probe {quoted(probe_id)} has another prompt or class in "
                f"{self._places[probe_id]}. If one was rewritten, give the suite a `manifest`. If they are "
                "two probes, give each its own id, or have no column read as `probe_id`."
            )


def _is_same(known: _Probe, row: _Probe) -> bool:
    """True if the row has the known probe's class and category, and its payload or none."""
    is_same_group = (known.adversarial_class, known.category) == (row.adversarial_class, row.category)
    return is_same_group and row.payload in (known.payload, "")


def parts_of(rows: RowBatch) -> Parts:
    """Return each row's values, as JSON, in the columns that can tell two probes of one prompt apart."""
    columns = {name: rows.other(name) for name in rows.other_names() if identifies_a_part(name)}
    return list(extra_column(columns, len(rows)).to_pylist())
