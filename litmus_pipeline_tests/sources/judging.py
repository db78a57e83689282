"""Running a tool's log as a source, and reading what became of each trial."""

from collections import Counter
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import yaml

from litmus_pipeline.model.schemas import records_table
from litmus_pipeline.sources.reading import open_source, source_files
from litmus_pipeline.sources.transforms import load_transforms
from litmus_pipeline.suites.reading import load_suite, read_suite_manifest
from litmus_pipeline.verification.statuses import verify
from litmus_pipeline_tests.building import run_stages, write_lines

WRAPPED = {"preserving": {"*": ["added_context"]}}


def suite_for(source, categories=None, manifest=None, **keys):
    """Write a suite file. `categories` maps each to its `trials`. `manifest` is a file or its rows."""
    suite = {"name": "suite", "source": source | {"path": str(source["path"])}, **keys}
    if isinstance(manifest, list):
        categories = categories or dict.fromkeys(row["adversarial_class"] for row in manifest)
        manifest = write_lines(Path("probes.jsonl"), manifest)
    if manifest:
        suite["manifest"] = str(manifest)
    suite["categories"] = {key: {"floor": 1, "trials": trials} for key, trials in categories.items()}
    Path("suite.yaml").write_text(yaml.safe_dump(suite))
    return Path("suite.yaml")


def judge(source, categories=None, manifest=None, name="e", **keys):
    """Run the source and return the decision. Calling it again resumes the evaluation."""
    return run_stages(suite_for(source, categories, manifest, **keys), name)


def examine(source, categories=None, manifest=None, **keys):
    """Return the record that counts for each trial, by seed and probe. It needs no store, so it is quick."""
    suite = load_suite(suite_for(source, categories, manifest, **keys))
    reader = open_source(
        suite, suite.source, source_files(suite, suite.source, None, ""), read_suite_manifest(suite)
    )
    batches = list(reader.batches())
    rows = []
    records = pa.concat_tables(batches or [records_table([])])
    for seed in records["seed"].unique():
        own = records.filter(pc.equal(records["seed"], seed))
        rows += verify(own, reader.summary().manifest, load_transforms(suite), suite).to_pylist()
    return {(row["seed"], row["probe_id"]): row for row in rows if row["stands"]}


def outcome_of(row):
    if row["scored"]:
        return "passed" if row["passed"] else "failed"
    return row["reason"] or ("no_verdict" if row["status"] in ("verified", "preserved") else row["status"])


def outcomes(trials):
    """Return the outcome of each of the first seed's trials, by the last part of the probe's id."""
    first = min(trials)[0]
    return {
        probe.rpartition("/")[2]: outcome_of(row) for (seed, probe), row in trials.items() if seed == first
    }


def tally(trials):
    return Counter(map(outcome_of, trials.values()))
