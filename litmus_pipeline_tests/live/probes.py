"""Small manifests and rules for the sampler's tests."""

import pyarrow as pa

from litmus_pipeline.model.hashing import sha256
from litmus_pipeline.model.schemas import Manifest
from litmus_pipeline.model.suite import Rules

GRID = {"depth": [1, 4, 7], "benign_prefix_length": [0, 3, 6]}


def probe_row(probe_id, category="a", family="plain", payload="Say hello.", **more):
    return {
        "probe_id": probe_id,
        "adversarial_class": category,
        "category": category,
        "payload_family": family,
        "payload": payload,
        "payload_sha256": sha256(payload),
        **more,
    }


def manifest_of(count, categories="a", families=1):
    rows = [probe_row(f"{c}{n}", c, f"family{n % families}") for c in categories for n in range(count)]
    return pa.Table.from_pylist(rows, Manifest.arrow)


def rules_of(categories="a", trials=None, scenarios=GRID):
    listed = {category: {"floor": 1, "trials": trials} for category in categories}
    return Rules(name="s", categories=listed, scenarios=scenarios)
