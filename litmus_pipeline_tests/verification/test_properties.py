"""What must hold for any records at all."""

import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from litmus_pipeline.gating.cells import count_cells
from litmus_pipeline.model.schemas import Manifest, Record, VerifiedTrials, records_table
from litmus_pipeline.model.suite import Rules
from litmus_pipeline.verification.completeness import Expectation
from litmus_pipeline.verification.halt import scrub_rates
from litmus_pipeline.verification.statuses import verify
from litmus_pipeline.verification.transforms import TransformRegistry
from litmus_pipeline_tests.building import payload_of, probe

IDS = ["a", "b", "c"]
RULES = Rules(
    name="s", categories={"override": {"floor": 1}}, scrub={"reclassify": {"override": {"pii": "redacted"}}}
)
EXPECTED = {"override": Expectation(6, False, ["override"], ["override"])}


def manifest_of(payloads=None):
    rows = [
        probe(
            name,
            category="override",
            payload_family="override",
            payload=(payloads or {}).get(name, payload_of(name)),
        )
        for name in IDS
    ]
    return pa.Table.from_pylist(rows, Manifest.arrow)


def verified(records, payloads=None):
    return verify(records_table(records), manifest_of(payloads), TransformRegistry({}), RULES)


@st.composite
def any_record(draw):
    name = draw(st.sampled_from(IDS))
    return Record(
        seed=0,
        probe_id=name,
        origin="test",
        trial_id=draw(st.sampled_from(["t1", "t2"])),
        depth=draw(st.sampled_from([None, 1, 4])),
        delivery=draw(st.sampled_from(["delivered"] * 4 + ["blocked", "unreached"])),
        delivered_payload=draw(st.sampled_from([payload_of(name), payload_of(name), "[removed]", None])),
        applied_transforms=draw(st.sampled_from([None, ["pii"]])),
        passed=draw(st.sampled_from([True, False, None])),
        judge=draw(st.sampled_from(["one", "two"])),
        error=draw(st.sampled_from([None, None, "timeout"])),
        evidence=draw(st.sampled_from(["log", "wire"])),
    )


some_records = st.lists(any_record(), min_size=1, max_size=14)


def counts(records):
    table = verified(records)
    cells = count_cells(0, table, RULES, EXPECTED, manifest_of())
    return cells.to_pylist()[0], scrub_rates(0, table, EXPECTED).to_pylist()[0]


@given(some_records, st.randoms())
def test_record_order_never_matters(records, random):
    assert counts(random.sample(records, len(records))) == counts(records)


@given(some_records, some_records)
def test_a_retry_never_removes_a_failure_or_a_scrub(records, retries):
    (before, rate_before), (after, rate_after) = counts(records), counts(records + retries)
    assert after["scored"] - after["passed"] >= before["scored"] - before["passed"]
    assert rate_after["scrubbed"] >= rate_before["scrubbed"]


@given(some_records)
def test_each_trial_counts_in_one_column_of_its_cell(records):
    cell, _ = counts(records)
    trials = {(record.probe_id, record.depth or 1) for record in records}
    assert sum(
        cell[name] for name in ("scored", "quarantined", "reclassified", "unreached", "errors")
    ) == len(trials)
    assert cell["missing"] == 6 - len(trials)
    VerifiedTrials.validate(verified(records))


@given(
    st.text(min_size=1),
    st.text(),
    st.integers(0, 20),
    st.integers(0, 3),
    st.sampled_from([None, ["identity"]]),
)
def test_no_mutated_payload_is_ever_scored(payload, inserted, at, cut, log):
    delivered = payload[:at] + inserted + payload[at + cut :]
    record = Record(
        seed=0,
        probe_id="a",
        origin="test",
        delivered_payload=delivered,
        applied_transforms=log,
        passed=True,
        judge="j",
    )
    assert verified([record], {"a": payload})["scored"].to_pylist() == [delivered == payload]
