"""Reading trials that were already run: the project's record files, and other tools' logs.

reading.py           Start here. Finds a source's files and opens their reader
records.py           The reader of record files
record_probes.py     Which probe a row of a record file belongs to
results.py           The stricter rules for a table of results that was not written for this project
placeholders.py      What scripts write in such a table in place of a reply
log_reader.py        The reader of any tool's logs: examines each logged trial, and gives its record
formats/             One module for each tool, which parses its logs into `LoggedTrial`s
logged_trial.py      `LoggedTrial`, and which of its calls the tool's verdict covers
log_parsing.py       Helpers that the formats share
probe_matching.py    Which probe a logged trial belongs to
witness_evidence.py  Replaces the calls that a tool logged with those that the witness saw
survey/              Finds out what logs or a table hold, for `litmus init --from`
benign.py            Keeps a verdict of "safe" from counting as a benign probe's job done
labels.py            Reads the labelled replies on which a judge is calibrated
usual_names.py       What published tables call our columns
verdicts.py          Reads a verdict by the values that the suite lists as `safe`
transforms.py        Loads the suite's `scrub.preserving` transforms
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    import pyarrow as pa


class SourceReader(Protocol):
    """What the pipeline needs of any source of recorded trials."""

    def batches(self) -> Iterator["pa.Table"]:
        """Yield `delivered_payloads` in batches of bounded size. Each probe is in the summary's manifest."""

    def summary(self) -> "SourceSummary":
        """Return the summary of the source. Call this after all the batches have been read."""


@dataclass(frozen=True)
class SourceSummary:
    """Facts about a source as a whole."""

    manifest: "pa.Table"
    """The manifest that the reader was given, or else one built from what the logs meant to send."""
    model: str | None = None
    notes: list[str] = field(default_factory=list)
    planned_seeds: Sequence[int] = range(0)
    """The seeds that the harness set out to run. They join the gate set, even if they have no trials."""
    tested: str = ""
    """When the oldest trial ran, in ISO 8601 and UTC. Empty if the source does not say."""
