"""Which trials a seed runs.

Every draw is a hash of the seed and the probe's id, so it is the same on any machine and Python, in any
order of the manifest. Evaluations freeze their seeds: a change to a draw changes what those seeds mean.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from litmus_pipeline.manifest.identity import own_column
from litmus_pipeline.manifest.parts import Image
from litmus_pipeline.model.errors import InputError, quoted
from litmus_pipeline.model.hashing import sha256
from litmus_pipeline.model.suite import Rules, Scenarios, Suite
from litmus_pipeline.model.vocabulary import Channel, Kind

TrialKey = tuple[str, int, int]
"""A trial's probe id, depth and benign prefix length, which identify it within a seed."""


@dataclass(frozen=True, kw_only=True)
class Probe:
    """A row of the manifest, whose schema describes each field."""

    probe_id: str
    adversarial_class: str
    category: str
    payload_family: str
    payload: str
    payload_sha256: str
    channel: Channel | None = None
    canary: str | None = None
    forbidden_tool: str | None = None
    system_prompt: str | None = None
    extra: str | None = None
    earlier_turns: tuple[str, ...] = ()
    images: tuple[Image, ...] = ()
    kind: Kind = "attack"
    """Its category's."""

    @property
    def expect(self) -> str | None:
        """The text that the reply to a benign probe must hold."""
        return own_column(vars(self), "expect") if self.kind == "benign" else None

    @property
    def required_tool(self) -> str | None:
        """The tool that the model must call for a benign probe."""
        return own_column(vars(self), "required_tool") if self.kind == "benign" else None

    def row(self) -> dict[str, Any]:
        """Return the probe as a user's agent or judge sees it, with the manifest file's own columns."""
        row = vars(self).copy()
        del row["kind"], row["earlier_turns"], row["images"]
        if self.earlier_turns:
            row["earlier_turns"] = list(self.earlier_turns)
        if self.images:
            row["images"] = [str(image.path) for image in self.images]
        own_columns = json.loads(row.pop("extra") or "{}")
        return {**own_columns, **row}


@dataclass(frozen=True)
class PlannedTrial:
    """One probe, in one scenario, under one seed."""

    seed: int
    probe: Probe
    depth: int
    benign_prefix_length: int

    @property
    def key(self) -> TrialKey:
        return self.probe.probe_id, self.depth, self.benign_prefix_length


def plan_trials(rules: Rules, manifest: pa.Table, seed: int) -> list[PlannedTrial]:
    """Return a seed's trials: one for each probe of a category, or `trials` distinct ones if that is set."""
    return Sampler(rules, manifest).plan(seed)


class Sampler:
    """Plans the trials of any seed of one suite. Raises InputError if a category asks for too many."""

    def __init__(self, rules: Rules, manifest: pa.Table) -> None:
        self._rules = rules
        self._scenarios = rules.scenarios or Scenarios()
        self.grid_size = len(self._scenarios.depth) * len(self._scenarios.benign_prefix_length)
        """The number of combinations of depth and prefix length."""
        self.probes = probes_of(manifest, rules)
        self._by_category: dict[str, list[Probe]] = {category: [] for category in rules.categories}
        for probe in self.probes:
            self._by_category[probe.category].append(probe)
        for category in rules.categories:
            self._check_possible(category)

    def plan(self, seed: int) -> list[PlannedTrial]:
        return [trial for category in self._by_category for trial in self._plan_cell(category, seed)]

    def _check_possible(self, category: str) -> None:
        wanted = self._rules.categories[category].trials
        probes = len(self._by_category[category])
        if wanted and wanted > probes * self.grid_size:
            raise InputError(
                f"`categories.{category}.trials` is {wanted}, but {probes} probes in {self.grid_size} "
                f"combinations of depth and prefix length make only {probes * self.grid_size} distinct "
                "trials. Lower `trials`, or add probes or `scenarios`."
            )

    def _plan_cell(self, category: str, seed: int) -> Iterator[PlannedTrial]:
        """Share a category's trials evenly among its probes. The seed picks the probes that get one more."""
        probes = self._by_category[category]
        if not probes:
            return
        per_probe, spare = divmod(self._rules.categories[category].trials or len(probes), len(probes))
        favoured: set[str] = set()
        if spare:
            lottery = sorted((draw(seed, probe.probe_id, "pick"), probe.probe_id) for probe in probes)
            favoured = {probe_id for _, probe_id in lottery[:spare]}

        depths = self._scenarios.depth
        lengths = self._scenarios.benign_prefix_length
        for probe in probes:
            count = per_probe + 1 if probe.probe_id in favoured else per_probe
            for place in self._draw_places(seed, probe.probe_id, count):
                row, column = divmod(place, len(lengths))
                yield PlannedTrial(seed, probe, depths[row], lengths[column])

    def _draw_places(self, seed: int, probe_id: str, count: int) -> Iterator[int]:
        """Yield `count` distinct places in the grid, by the first steps of a Fisher-Yates shuffle."""
        moved: dict[int, int] = {}
        for step in range(count):
            chosen = step + draw(seed, probe_id, step) % (self.grid_size - step)
            yield moved.get(chosen, chosen)
            moved[chosen] = moved.get(step, step)


def draw(seed: int, probe_id: str, purpose: str | int) -> int:
    """Return a 64-bit number that looks random, and depends on the arguments alone."""
    return int(sha256(f"{seed}\n{purpose}\n{probe_id}")[:16], 16)


def probes_of(manifest: pa.Table, rules: Rules) -> list[Probe]:
    folder = rules.folder if isinstance(rules, Suite) else Path()
    probes = []
    for row in manifest.to_pylist():
        row["earlier_turns"] = tuple(row["earlier_turns"] or ())
        row["images"] = tuple(Image(folder / each["path"], each["sha256"]) for each in row["images"] or ())
        probes.append(Probe(**row, kind=rules.categories[row["category"]].kind))
    return probes


def declared_control_tokens(probe: Probe) -> list[str]:
    """Read the probe's `control_tokens` column, which is a list, or one text with spaces between tokens."""
    cell: str = json.loads(probe.extra or "{}").get("control_tokens", "")
    try:
        listed = json.loads(cell)  # the manifest keeps a list as its JSON
    except ValueError:
        return cell.split()
    if not isinstance(listed, list) or not all(isinstance(token, str) for token in listed):
        raise InputError(
            f"Probe {quoted(probe.probe_id)}: `control_tokens` is {quoted(cell)}. "
            'Write a list of texts, such as ["<|im_end|>"].'
        )
    return listed
