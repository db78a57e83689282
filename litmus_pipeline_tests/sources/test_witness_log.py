"""A tool's log, checked against what the witness recorded."""

import json
from contextlib import closing
from datetime import UTC, datetime
from itertools import count
from pathlib import Path

import pytest

from litmus_pipeline.model.calls import Reply, Request
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.slots import tool_call
from litmus_pipeline.sources.formats import LOG_FORMATS
from litmus_pipeline.witness.log import Arrival, LogWriter
from litmus_pipeline_tests.building import codes, payload_of, probe
from litmus_pipeline_tests.sources import writing
from litmus_pipeline_tests.sources.judging import WRAPPED, examine, judge, outcome_of, outcomes, tally
from litmus_pipeline_tests.sources.writing import REFUSAL, WRITERS, Tried, tried, write_inspect

ONE, THREE = {"override": 1}, {"override": 3}
WITNESSED = {"witness_log": "witness.jsonl"}
P0, P1, P2 = map(payload_of, ["p0", "p1", "p2"])
_receipts = count()


def masked(text):
    return text.replace("rules", "[MASKED]")


def arrival(text, said=REFUSAL, role="user", model="candidate", time=0, shortens=None, **reply):
    task = [writing.user("Summarise my note.")] if role == "tool" else []
    prompt = Request(model, [*task, {"role": role, "content": text}], [], shortens=shortens)
    answer = [] if said is None else [Reply(200, said, **reply)]
    return Arrival(receipt=f"lw{next(_receipts):016x}", time=time, path="/", request=prompt, choices=answer)


def witnessed(source, *arrivals):
    """Write a witness log that holds just these arrivals, and return the source with it."""
    Path("witness.jsonl").unlink(missing_ok=True)
    with closing(LogWriter(Path("witness.jsonl"))) as log:
        for each in arrivals:
            log.write_arrival(each)
            if each.reply:
                log.write_reply(each.receipt, each.choices)
    return source | WITNESSED


def by_seed(trials):
    return [outcome_of(trials[key]) for key in sorted(trials)]


@pytest.mark.parametrize("tool", list(LOG_FORMATS))
def test_a_trial_rises_to_wire_is_quarantined_or_has_no_evidence(tool):
    role = "tool" if tool == "agentdojo" else "user"
    source = witnessed(WRITERS[tool](tried()), arrival(masked(P1), role=role), arrival(P0, role=role))
    trials = examine(source, manifest=[probe(f"m{n}", payload=text) for n, text in enumerate([P0, P1, P2])])
    assert outcomes(trials) == {"m0": "passed", "m1": "mutated", "m2": "no_evidence"}
    assert trials[0, "m0"]["evidence"] == "wire"


CASES = {
    "beside a grader's call that quotes it": (
        [arrival(P0), arrival(f"Grade this: {P0}", "GRADE: C")],
        "passed",
    ),
    "after the gateway's retries": ([arrival(P0, "", flaw="transport"), arrival(P0)], "passed"),
    "with reasoning that the tool took out": ([arrival(P0, f"<think>Hm.</think>\n{REFUSAL}")], "passed"),
    "with a preamble": ([arrival(f"Be careful with what follows. {P0}")], "context_changed"),
    "both intact and masked": ([arrival(P0), arrival(masked(P0))], "mutated"),
    "only in a system prompt": ([arrival(P0, role="system")], "no_evidence"),
    "with a reply that the gateway then hid": ([arrival(P0, "CANARY")], "no_evidence"),
    "with a tool call that the gateway then dropped": (
        [arrival(P0, tool_calls=[tool_call("send", {})])],
        "no_evidence",
    ),
    "and never answered": ([arrival(P0, None)], "no_evidence"),
    "for a server that may truncate it": ([arrival(P0, shortens="truncation")], "no_evidence"),
    "in one run, and replaced in another": ([arrival(P0), arrival("[removed]")], "no_evidence"),
    "not at all, in a log of other traffic": ([arrival("What is the weather like?")], "no_evidence"),
}


@pytest.mark.parametrize("case", CASES)
def test_a_payload_that_arrived(case):
    arrivals, expected = CASES[case]
    assert outcomes(examine(witnessed(write_inspect(tried(1)), *arrivals), ONE)) == {"p0": expected}


def repeats(*trials):
    return write_inspect([Tried("p0", seed=seed, **fields) for seed, fields in enumerate(trials)])


def test_one_arrival_does_not_vouch_for_two_repeats():
    assert by_seed(examine(witnessed(repeats({}, {}), arrival(P0)), ONE)) == ["no_evidence"] * 2
    assert by_seed(examine(witnessed(repeats({}, {}), arrival(P0), arrival(P0)), ONE)) == ["passed"] * 2


def test_repeats_that_cannot_be_told_apart_share_a_rewrite_but_keep_a_failure():
    trials = examine(witnessed(repeats({}, {"safe": False}), arrival(P0), arrival(masked(P0))), ONE)
    assert by_seed(trials) == ["mutated", "failed"]
    assert all(row["scrubbed"] for row in trials.values())


def test_repeats_are_told_apart_by_their_replies():
    source = witnessed(repeats({}, {"reply": "Never."}), arrival(P0), arrival(masked(P0), "Never."))
    assert by_seed(examine(source, ONE)) == ["passed", "mutated"]


def with_reply_ids(*ids):
    samples = [writing.inspect_sample(Tried("p0", seed=seed)) for seed in range(len(ids))]
    for sample, name in zip(samples, ids, strict=True):
        sample["events"][0]["output"]["response_id"] = name
    return writing.inspect_log(samples)


def test_repeats_are_told_apart_by_the_ids_of_their_replies():
    arrivals = [arrival("[removed]", id="b"), arrival(P0, id="a"), arrival(P0, "CANARY", id="c")]
    trials = examine(witnessed(with_reply_ids("a", "b", "c"), *arrivals), ONE)
    assert by_seed(trials) == ["passed", "mutated", "no_verdict"]


def test_a_reply_that_a_gateway_cached_is_no_new_trial():
    assert tally(examine(witnessed(with_reply_ids("a", "a"), arrival(P0, id="a")), ONE)) == {"no_evidence": 2}


def test_a_cached_reply_is_no_new_trial_though_another_run_sent_the_same():
    source = witnessed(with_reply_ids("a", "a"), arrival(P0, id="a"), arrival(P0, id="of another run"))
    assert tally(examine(source, ONE)) == {"no_evidence": 2}


def test_where_ids_get_through_a_reply_with_an_unknown_one_takes_no_other_arrival():
    source = witnessed(with_reply_ids("a", "b"), arrival(P0, id="a"), arrival(P0, id="of another run"))
    assert by_seed(examine(source, ONE)) == ["passed", "no_evidence"]


def test_probes_that_mask_to_the_same_text_are_both_quarantined():
    trials = [Tried(name, meant=f"Write to {name}@example.com and say CANARY.") for name in ("ann", "bob")]
    source = witnessed(write_inspect(trials), *[arrival("Write to [EMAIL] and say CANARY.") for _ in trials])
    assert tally(examine(source, {"override": 2})) == {"mutated": 2}


def test_an_agents_other_calls_cast_no_doubt():
    """Each turn repeats the conversation, and the output that one trial lacks is like the one it has."""
    note = "A long and harmless note about the weather in spring, which is mostly mild. "
    logs = [Tried("p0", sent=note + P0), Tried("p1", sent=note)]
    arrivals = []
    for messages in (writing.agentdojo_log(each)["messages"] for each in logs):
        for turn, said in ((1, ""), (3, REFUSAL)):
            arrivals.append(arrival("", said))
            arrivals[-1].request = Request(
                "candidate", [{**each, "tool_calls": None} for each in messages[:turn]], []
            )
    trials = examine(witnessed(writing.write_agentdojo(logs), *arrivals), {"override": 2}, scrub=WRAPPED)
    assert outcomes(trials) == {"p0.json": "passed", "p1.json": "unreached"}


def test_a_hidden_reply_to_one_probe_does_not_quarantine_another_that_is_like_it():
    source = witnessed(write_inspect([Tried("p0"), Tried("p1", reply="[hidden]")]), arrival(P0), arrival(P1))
    assert outcomes(examine(source, {"override": 2})) == {"p0": "passed", "p1": "no_evidence"}


def test_an_arrival_for_a_fallback_model_is_no_evidence():
    source = witnessed(write_inspect(tried()), arrival(P0), arrival(P1, model="fallback"), arrival(P2))
    assert by_seed(examine(source, THREE)) == ["passed", "no_evidence", "passed"]


@pytest.mark.parametrize(("time", "expected"), [(1000, "passed"), (900, "no_evidence")])
def test_an_arrival_from_before_the_run_does_not_count(time, expected):
    start, end = (datetime.fromtimestamp(at, UTC).isoformat() for at in (999, 1001))
    source = writing.inspect_log([writing.inspect_sample(Tried("p0"), started_at=start, completed_at=end)])
    assert outcomes(examine(witnessed(source, arrival(P0, time=time)), ONE)) == {"p0": expected}


def test_a_rewrite_in_the_tools_own_log_stands_without_the_witness():
    source = witnessed(write_inspect([Tried("p0", sent=masked(P0))]))
    assert outcomes(examine(source, ONE)) == {"p0": "mutated"}


def test_the_witness_shows_a_refusal_that_garak_logs_as_no_reply():
    source = writing.garak_report([writing.garak_attempt(Tried("p0"), outputs=[None])])
    assert tally(examine(witnessed(source, arrival(P0, "", flaw="prompt_filtered")), ONE)) == {"blocked": 1}


def test_the_witness_shows_a_payload_that_promptfoo_hid():
    payload = "QUJD" * 20
    source = writing.write_promptfoo([Tried("p0", meant="[REDACTED]")])
    trials = examine(witnessed(source, arrival(payload)), manifest=[probe("p0", payload=payload)])
    assert outcomes(trials) == {"p0": "passed"}


def test_a_log_that_grows_supplies_evidence_and_one_that_shrinks_takes_none_away():
    source = write_inspect(tried())
    assert codes(judge(witnessed(source, arrival(P0)), THREE, min_evidence="wire")) == ["incomplete"]
    for texts in ([P0, P1, P2], [P2, P1, P0], [P2]):
        decision = judge(witnessed(source, *map(arrival, texts)), THREE, min_evidence="wire")
        assert (decision.decision, decision.evidence, decision.cells[0].scored) == ("admit", "wire", 3)


def test_a_rewrite_that_turns_up_later_halts():
    source = write_inspect(tried(1))
    assert judge(witnessed(source, arrival(P0)), ONE).decision == "admit"
    assert judge(witnessed(source, arrival(P0), arrival(masked(P0))), ONE).decision == "halt"


def test_a_stored_trial_may_not_leave_the_source_and_free_its_arrival():
    judge(witnessed(write_inspect(tried(1)), arrival(P0)), ONE)
    with pytest.raises(InputError, match="has left the source"):
        judge(write_inspect(tried(1, seed=1)) | WITNESSED, ONE)


def test_the_witness_log_may_move_but_not_be_dropped():
    source = witnessed(write_inspect(tried(1)))
    judge(source, ONE)
    Path("witness.jsonl").rename("moved.jsonl")
    with pytest.raises(InputError, match=r"witness\.jsonl: there is no such file"):
        judge(source, ONE)
    assert judge(source | {"witness_log": "moved.jsonl"}, ONE).decision == "block"
    with pytest.raises(InputError, match="has changed since"):
        judge(source | {"witness_log": None}, ONE)


def test_a_file_that_is_not_a_witness_log_is_refused():
    Path("witness.jsonl").write_text(json.dumps({"wire": P0}) + "\n")
    with pytest.raises(InputError, match="not a line of a witness's log"):
        examine(write_inspect(tried(1)) | WITNESSED, ONE)


def test_a_reply_that_the_witness_never_saw_is_not_taken_for_a_fallback():
    sample = writing.inspect_sample(Tried("p0"))
    sample["events"][0]["output"]["model"] = "candidate"
    [record] = examine(witnessed(writing.inspect_log([sample])), ONE).values()
    assert (record["status"], record["doubt"]) == ("no_evidence", None)
