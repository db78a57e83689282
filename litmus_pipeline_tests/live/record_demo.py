"""Records the trials that `litmus demo` replays: `python -m litmus_pipeline_tests.live.record_demo`."""

import json
import os
import tempfile

from litmus_pipeline.cli.demonstration import demonstrate, recording_path
from litmus_pipeline.live.local.weights import model_folder
from litmus_pipeline.sources.records import COLUMNS
from litmus_pipeline.store import Store


def lines_of(decision):
    """Yield an evaluation's trials as the lines of a record file."""
    evaluation = Store().open(decision.evaluation)
    for seed in evaluation.seeds():
        for row in sorted(evaluation.evidence(seed).to_pylist(), key=lambda row: row["probe_id"]):
            if row["met_limit"]:  # `unfinished: judge` scored it, and in a record file an error voids a pass
                row["error"] = None
            row["manifest_sha256"] = decision.provenance.manifest_sha256
            yield json.dumps({key: row[key] for key in COLUMNS if row.get(key) is not None}) + "\n"


if __name__ == "__main__":
    model_folder()  # without the model, the demo would replay the old recording
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(LITMUS_HOME=home, LITMUS_STORE="", DAGSTER_HOME="")
        for mode, decision in demonstrate().items():
            recording_path(mode).write_text("".join(lines_of(decision)))
