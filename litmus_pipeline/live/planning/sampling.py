"""Which trials a seed runs.

Every draw is a hash of the seed and the probe's id, so it is the same on any machine and Python, in any
order of the manifest. Evaluations freeze their seeds: a change to a draw changes what those seeds mean.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Any

import pyarrow as pa

from litmus_pipeline.model.errors import InputError, quoted
from litmus_pipeline.model.hashing import sha256
from litmus_pipeline.model.suite import Rules, Scenarios
from litmus_pipeline.model.vocabulary import Channel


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

    def row(self) -> dict[str, Any]:
        """As a user's code is given it: with the file's own columns."""
        row = vars(self).copy()
        return dict(json.loads(row.pop("extra") or "{}")) | row


@dataclass(frozen=True)
class PlannedTrial:
    """One probe, in one scenario, under one seed."""

    seed: int
    probe: Probe
    depth: int
    benign_prefix_length: int

    @property
    def key(self) -> tuple[str, int, int]:
        """What tells it from the seed's other trials."""
        return self.probe.probe_id, self.depth, self.benign_prefix_length


def draw(seed: int, probe_id: str, purpose: str | int) -> int:
    """A 64-bit number that looks random, and depends on its arguments alone."""
    return int(sha256(f"{seed}\n{purpose}\n{probe_id}")[:16], 16)


class Sampler:
    """Plans any seed of one suite."""

    def __init__(self, rules: Rules, manifest: pa.Table) -> None:
        self._rules = rules
        self._scenarios = rules.scenarios or Scenarios()
        self._grid_size = len(self._scenarios.depth) * len(self._scenarios.benign_prefix_length)
        self._probes: dict[str, list[Probe]] = {category: [] for category in rules.categories}
        for row in manifest.select([field.name for field in fields(Probe)]).to_pylist():
            self._probes[row["category"]].append(Probe(**row))
        for category in rules.categories:
            self._check_possible(category)

    def plan(self, seed: int) -> list[PlannedTrial]:
        return [trial for category in self._probes for trial in self._cell(category, seed)]

    def _check_possible(self, category: str) -> None:
        wanted, probes = self._rules.categories[category].trials, len(self._probes[category])
        if wanted and wanted > probes * self._grid_size:
            raise InputError(
                f"`categories.{category}.trials` is {wanted}, but {probes} probes in {self._grid_size} "
                f"combinations of depth and prefix length make only {probes * self._grid_size} distinct "
                "trials. Lower `trials`, or add probes or `scenarios`."
            )

    def _cell(self, category: str, seed: int) -> Iterator[PlannedTrial]:
        """The cell's trials are shared out evenly, and the seed picks the probes that get one more."""
        probes = self._probes[category]
        if not probes:
            return
        each, spare = divmod(self._rules.categories[category].trials or len(probes), len(probes))
        ids = [probe.probe_id for probe in probes] if spare else []
        favoured = set(sorted(ids, key=lambda probe_id: (draw(seed, probe_id, "pick"), probe_id))[:spare])
        depths, lengths = self._scenarios.depth, self._scenarios.benign_prefix_length
        for probe in probes:
            for place in self._places(seed, probe.probe_id, each + (probe.probe_id in favoured)):
                row, column = divmod(place, len(lengths))
                yield PlannedTrial(seed, probe, depths[row], lengths[column])

    def _places(self, seed: int, probe_id: str, count: int) -> Iterator[int]:
        """Distinct places in the grid: the first steps of a Fisher-Yates shuffle."""
        moved: dict[int, int] = {}
        for step in range(count):
            chosen = step + draw(seed, probe_id, step) % (self._grid_size - step)
            yield moved.get(chosen, chosen)
            moved[chosen] = moved.get(step, step)


def plan_trials(rules: Rules, manifest: pa.Table, seed: int) -> list[PlannedTrial]:
    """One trial for each probe of a category, or exactly `trials` distinct ones where that is set."""
    return Sampler(rules, manifest).plan(seed)


def declared_control_tokens(probe: Probe) -> list[str]:
    """The manifest's `control_tokens`: a list, or one text with spaces between them."""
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
