"""What the logs of a resumed evaluation may not do, since what was stored from them stays."""

from collections.abc import Iterable

import pyarrow as pa

from litmus_pipeline.model.errors import InputError, quoted
from litmus_pipeline.model.source import Source

COLUMNS = ["seed", "probe_id", "origin"]


def check_resumed(source: Source, stored: Iterable[pa.Table], read: Iterable[pa.Table]) -> None:
    """Both give `COLUMNS`: of the evaluation's records, and of those just read."""
    if source.format != "agentdojo" and not source.witness_log:
        return
    then, now = _rows(stored), _rows(read)
    if source.format == "agentdojo":  # its seeds are the folders' positions
        seeds = {origin: seed for seed, _, origin in then}
        for seed, _, origin in now:
            if seeds.get(origin, seed) != seed:
                raise InputError(
                    f"{origin}: its folder was seed {seeds[origin]}, and would now be seed {seed}. Keep the "
                    "earlier runs in the source, with new ones named to sort last, or start a new evaluation."
                )
    if source.witness_log:
        trials = {(seed, probe_id) for seed, probe_id, _ in now}
        for seed, probe_id, origin in then:
            if (seed, probe_id) not in trials:
                raise InputError(
                    f"{origin}: the trial of {quoted(probe_id)} under seed {seed} has left the source, "
                    "so its arrival at the witness could vouch for another. Put it back, or start a new "
                    "evaluation."
                )


def _rows(tables: Iterable[pa.Table]) -> list[tuple[int, str, str]]:
    return [row for table in tables for row in zip(*table.to_pydict().values(), strict=True)]
