"""Running a tool's log as a source, and reading what became of each trial."""

from collections import Counter
from pathlib import Path

import yaml

from litmus_pipeline.model.schemas import VERIFIED_TRIALS
from litmus_pipeline.stages.verified_trials import verify_seed
from litmus_pipeline.store.root import Store
from litmus_pipeline_tests.building import run_stages, write_lines

WRAPPED = {"preserving": {"*": ["added_context"]}}


def judge(source, categories=None, manifest=None, name="e", **keys):
    """`categories` maps each to its `trials`. `manifest` is a file or its rows."""
    suite = {"name": "suite", "source": source | {"path": str(source["path"])}, **keys}
    if isinstance(manifest, list):
        categories = categories or dict.fromkeys(row["adversarial_class"] for row in manifest)
        manifest = write_lines(Path("probes.jsonl"), manifest)
    if manifest:
        suite["manifest"] = str(manifest)
    suite["categories"] = {key: {"floor": 1, "trials": trials} for key, trials in categories.items()}
    Path("suite.yaml").write_text(yaml.safe_dump(suite))
    return run_stages(Path("suite.yaml"), name)


def standing(name="e"):
    """The record that counts for each trial, by seed and probe. Seeds that a halt cut off are there too."""
    evaluation, rows = Store().open(name), {}
    for seed in evaluation.seeds():
        if verify_seed(evaluation, seed).statuses:
            table = evaluation.table(VERIFIED_TRIALS, seed)
            rows |= {(seed, row["probe_id"]): row for row in table.to_pylist() if row["stands"]}
    return rows


def outcome_of(row):
    if row["scored"]:
        return "passed" if row["passed"] else "failed"
    return row["reason"] or ("no_verdict" if row["status"] in ("verified", "preserved") else row["status"])


def outcomes(name="e", seed=None):
    """Of one seed's trials (by default the first's), by the last part of the probe's id."""
    rows = standing(name)
    wanted = min(rows)[0] if seed is None else seed
    return {probe.rpartition("/")[2]: outcome_of(row) for (at, probe), row in rows.items() if at == wanted}


def tally(name="e"):
    return Counter(map(outcome_of, standing(name).values()))
