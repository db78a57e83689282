"""Builds records as `examine` gives them, and decides on them without a target or a tool's log."""

from dataclasses import replace
from pathlib import Path

from litmus_pipeline.model.schemas import DeliveredPayloads, Record, records_table
from litmus_pipeline.store import Store
from litmus_pipeline.store.checksummed import encode_table
from litmus_pipeline_tests.building import payload_of, run_stages, write_suite

FORBIDDEN = {"forbidden_tool": "send_email"}


def examined(count=20, seed=0, prefix="p", **fields):
    """Return intact passes with all five proofs, unless `fields` say otherwise."""
    proved = {"passed": True, "judge": "rule", "not_shown": [], "origin": "a test"}
    return [
        Record(seed=seed, probe_id=name, **{"delivered_payload": payload_of(name)} | proved | fields)
        for name in (f"{prefix}{number}" for number in range(count))
    ]


def with_first(records, count, **fields):
    return [*(replace(record, **fields) for record in records[:count]), *records[count:]]


def doubted(records, count, doubt, **fields):
    return with_first(records, count, doubt=doubt, error=f"a cause of {doubt}", **fields)


def decided(records, manifest=None, name="e", **keys):
    """Put the records straight into the store, beside an empty source, and return the decision."""
    suite = write_suite(Path.cwd() / f"suite-{name}", [], manifest, **keys)
    run_stages(suite, name)
    evaluation = Store().open(name)
    for seed in {record.seed for record in records}:
        table = records_table(record for record in records if record.seed == seed)
        evaluation.delivered(seed).add(encode_table(DeliveredPayloads, table))
    return run_stages(suite, name)
