from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from litmus_pipeline_tests.building import probes, run_stages, write_suite

pytestmark = pytest.mark.system


def test_the_page_for_a_million_trials_is_small_and_says_what_it_leaves_out(litmus, tmp_path):
    manifest = pa.Table.from_pylist(probes(2500))
    seed, probe, depth, prefix = (axis.ravel() for axis in np.indices((4, 2500, 10, 10)))
    trials = {
        "seed": seed,
        "probe_id": manifest["probe_id"].take(probe),
        "delivered_sha256": manifest["payload_sha256"].take(np.where(probe < 10, probe + 1, probe)),
        "depth": depth + 1,
        "benign_prefix_length": prefix,
        "passed": (seed != 2) | (depth < 7) | (prefix != 6),
        "judge": pa.repeat("rule", len(seed)),
    }
    pq.write_table(pa.table(trials), "records.parquet")
    keys = {
        "source": {"format": "records", "path": "records.parquet"},
        "categories": {"override": {"floor": 0.99, "trials": 250_000}},
    }
    run_stages(write_suite(tmp_path, None, manifest.to_pylist(), **keys))

    assert litmus("report", "e").code == 1
    page = Path("e.html").read_bytes()
    assert len(page) < 5_000_000
    assert b"depth 8 or more and prefix 6: 7,470 of 29,880 failed" in page
    assert b"Left out: 7,450 failing trials." in page
    assert b"This covers 3,000 of 4,000 scrubbed trials." in page
