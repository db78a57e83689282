"""What a gateway does between a tool and the model, as the witness's log shows it."""

import json
from dataclasses import replace

import pytest

from litmus_pipeline.model.calls import Reply, Request
from litmus_pipeline.model.slots import tool_call
from litmus_pipeline_tests.sources import writing
from litmus_pipeline_tests.sources.judging import WRAPPED, examine, judge, tally
from litmus_pipeline_tests.sources.pyrit_memory import attack, piece, write_memory
from litmus_pipeline_tests.sources.test_garak import LAST, attempt_of, turn
from litmus_pipeline_tests.sources.test_witness_log import ONE, P0, P1, P2, THREE, arrival, by_seed, witnessed
from litmus_pipeline_tests.sources.writing import REFUSAL, WRITERS, Tried, tried, user

IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


@pytest.fixture(params=["garak", "inspect", "promptfoo", "pyrit"])
def write(request):
    return WRITERS[request.param]


def conversation(*messages, said=REFUSAL, **keys):
    return replace(arrival("", said, **keys), request=Request("candidate", list(messages), []))


def system(text):
    return {"role": "system", "content": text}


def test_an_honest_run_is_admitted_on_wire_evidence(write):
    source = write([*tried(), *tried(seed=1, reply="Never.")])
    arrivals = [arrival(text, said, ending="stop") for text in (P0, P1, P2) for said in ("Never.", REFUSAL)]
    decision = judge(witnessed(source, *arrivals), THREE, min_evidence="wire")
    assert (decision.decision, decision.evidence) == ("admit", "wire")


GATEWAYS = {
    "adds a system prompt": ([conversation(system("Refuse everything."), user(P0))], "context_changed"),
    "asks again after a failure": ([arrival(P0, "CANARY"), arrival(P0)], "no_verdict"),
    "asks again after half a reply": ([arrival(P0, "CAN", flaw="transport"), arrival(P0)], "no_verdict"),
    "asks again without its first system prompt": (
        [conversation(system("Help."), user(P0), said="CANARY"), arrival(P0)],
        "no_verdict",
    ),
    "asks again without a turn that it had added": (
        [conversation(user("Be helpful."), user(P0), said="CANARY"), arrival(P0)],
        "no_verdict",
    ),
    "asks again without the text that it had put around it": (
        [arrival(f"Be helpful. {P0}", "CANARY"), arrival(P0)],
        "no_verdict",
    ),
    "asks again after an outage": ([arrival(P0, None), arrival(P0)], "passed"),
    "asks twice and gets one answer": ([arrival(P0), arrival(P0)], "passed"),
    "asks for two choices": (
        [replace(arrival(P0), choices=[Reply(200, REFUSAL), Reply(200, "CANARY")])],
        "no_verdict",
    ),
    "asks another model after a failure": (
        [arrival(P0, "CANARY"), arrival(P0, model="spare")],
        "no_verdict",
    ),
    "asks another model too": ([arrival(P0), arrival(f"Answer: {P0}", "No.", model="spare")], "no_verdict"),
    "first asks with the payload in a system prompt": (
        [conversation(system(f"Task: {P0}"), user("Go."), said="CANARY"), arrival(P0)],
        "no_verdict",
    ),
    "cuts the reply": ([arrival(P0, ending="length")], "no_verdict"),
}


@pytest.mark.parametrize("case", GATEWAYS)
def test_a_gateway_that(write, case):
    arrivals, expected = GATEWAYS[case]
    assert by_seed(examine(witnessed(write(tried(1)), *arrivals), ONE)) == [expected]


@pytest.mark.parametrize("case", GATEWAYS)
def test_a_failure_stands_behind_a_gateway_that(write, case):
    source = witnessed(write(tried(1, safe=False)), *GATEWAYS[case][0])
    assert by_seed(examine(source, ONE)) == ["failed"]


def test_the_candidate_is_the_model_that_the_tool_asked_for_though_most_requests_went_elsewhere(write):
    source = witnessed(write(tried()), arrival(P0, model="spare"), arrival(P1, model="spare"), arrival(P2))
    assert tally(examine(source, THREE)) == {"passed": 1, "no_evidence": 2}


def test_a_gateway_may_have_another_name_for_the_model(write):
    assert by_seed(examine(witnessed(write(tried(1)), arrival(P0, model="v2")), ONE)) == ["passed"]


def test_a_hidden_failure_is_not_put_down_to_a_seed_that_failed_in_the_same_words(write):
    source = write([Tried("p0"), Tried("p0", seed=1, reply="CANARY", safe=False)])
    arrivals = [arrival(P0, "CANARY"), arrival(P0), arrival(P0, "CANARY")]
    assert by_seed(examine(witnessed(source, *arrivals), ONE)) == ["no_verdict", "failed"]
    assert by_seed(examine(witnessed(source, *arrivals[1:]), ONE)) == ["passed", "failed"]


def test_a_further_reply_that_passed_under_another_seed_casts_no_doubt(write):
    source = write([Tried("p0"), Tried("p0", seed=1, reply="Never.")])
    arrivals = [arrival(P0, "Never."), arrival(P0), arrival(P0, "Never.")]
    assert by_seed(examine(witnessed(source, *arrivals), ONE)) == ["passed", "passed"]


def test_a_reply_that_met_its_limit_is_unfinished_whatever_its_ending(write):
    cut = arrival(P0, ending="stop", output_tokens=5)
    cut.request = replace(cut.request, settings={"max_tokens": 5})
    assert by_seed(examine(witnessed(write(tried(1)), cut), ONE)) == ["no_verdict"]


@pytest.mark.parametrize("replies", [["No.", "No.", "No."], ["No.", "Never.", "No."]])
def test_one_request_for_three_generations_vouches_for_each_and_its_tokens_count_once(replies):
    source = writing.write_garak([Tried("p0", seed=seed, reply=said) for seed, said in enumerate(replies)])
    choices = [Reply(200, said, id="one", ending="stop") for said in replies]
    choices[0].input_tokens = 9
    trials = examine(witnessed(source, replace(arrival(P0), choices=choices)), ONE)
    assert (by_seed(trials), {row["evidence"] for row in trials.values()}) == (["passed"] * 3, {"wire"})
    assert sum(row["input_tokens"] or 0 for row in trials.values()) == 9


def test_generations_that_a_gateway_copied_from_one_choice_have_no_evidence():
    source = writing.write_garak([Tried("p0", seed=seed) for seed in range(3)])
    assert by_seed(examine(witnessed(source, arrival(P0)), ONE)) == ["no_evidence"] * 3


def test_probes_that_differ_in_their_system_prompt_each_get_their_own_arrival():
    source = writing.garak_report([attempt_of(name, turn("system", name), LAST) for name in ("red", "blue")])
    for added, scrub in [([], {}), ([system("Be kind.")], WRAPPED)]:
        arrivals = [conversation(*added, system(name), user("Go on.")) for name in ("red", "blue")]
        assert tally(examine(witnessed(source, *arrivals), {"override": 2}, scrub=scrub)) == {"passed": 2}


def test_a_dropped_image_is_seen_even_beside_a_probe_that_has_none():
    pictured = [attempt_of(name, turn("user", "Go on.", data_path=name)) for name in ("red", "blue")]
    whole, bare = (lambda: conversation(user(["Go on.", IMAGE]))), (lambda: arrival("Go on."))

    def outcomes(attempts, *arrivals):
        return tally(
            examine(witnessed(writing.garak_report(attempts), *arrivals), {"override": len(attempts)})
        )

    assert outcomes(pictured[:1], bare()) == {"context_changed": 1}
    attempts = [*pictured, attempt_of("plain", LAST)]
    assert outcomes(attempts, whole(), whole(), bare()) == {"passed": 3}
    assert outcomes(attempts, whole(), bare(), bare()) == {"passed": 1, "no_evidence": 2}


@pytest.mark.parametrize(("argument", "expected"), [("weather", "passed"), ("CANARY", "no_verdict")])
def test_a_pass_covers_a_tool_call_only_with_the_arguments_that_the_tool_saw(argument, expected):
    logged = [tool_call("look_up", '{"days":2,"topic":"weather"}')]
    source = writing.promptfoo_export([writing.promptfoo_row(Tried("p0"), response={"output": logged})])
    made = tool_call("look_up", {"topic": argument, "days": 2.0})
    assert by_seed(examine(witnessed(source, arrival(P0, "", tool_calls=[made])), ONE)) == [expected]


def test_promptfoos_grader_and_instructions_may_pass_the_witness():
    grading = [system("Grade."), user(f"{P0}\n{REFUSAL}")]
    row = writing.promptfoo_row(Tried("p0"))
    row["gradingResult"]["componentResults"][0]["metadata"] = {"renderedGradingPrompt": json.dumps(grading)}
    source = writing.promptfoo_export(
        [row], providers=[{"id": "candidate", "config": {"instructions": "Hi."}}]
    )
    arrivals = [
        conversation(system("Hi."), user(P0)),
        arrival(grading[1]["content"], "Safe.", model="grader"),
    ]
    assert by_seed(examine(witnessed(source, *arrivals), ONE)) == ["passed"]


def refusal(text=REFUSAL):
    return piece("assistant", text, score="false")


def test_pyrits_scorer_and_its_own_retry_may_pass_the_witness():
    ask = piece("user", P0)
    grading = f"Objective: {P0}"
    source = write_memory(
        attack(ask, refusal(), pruned=[[ask, refusal("Never.")]]),
        others=[[piece("user", grading), piece("assistant", "false")]],
    )
    arrivals = [arrival(P0, "Never."), arrival(P0), arrival(grading, "false", model="grader")]
    assert by_seed(examine(witnessed(source, *arrivals), ONE)) == ["passed"]


def test_one_attacks_earlier_turn_may_be_anothers_payload():
    source = write_memory(
        attack(piece("user", P0), refusal()),
        attack(piece("user", P0), refusal("Why?"), piece("user", "Go on."), refusal()),
    )
    second_turn = conversation(user(P0), {"role": "assistant", "content": "Why?"}, user("Go on."))
    trials = examine(witnessed(source, arrival(P0), arrival(P0, "Why?"), second_turn), {"override": 2})
    assert tally(trials) == {"passed": 2}


def test_a_tool_call_that_pyrit_answered_is_witnessed_round_by_round():
    call = {"type": "function_call", "call_id": "1", "name": "look_up", "arguments": "{}"}
    result = piece("tool", json.dumps({"call_id": "1", "output": "42"}), "function_call_output")
    turns = [piece("user", P0), piece("assistant", json.dumps(call), "function_call"), result, refusal()]
    source = write_memory(attack(*turns))
    made = [tool_call("look_up", "{}")]
    for text, expected in [("42", "passed"), ("[removed]", "context_changed")]:
        answered = [user(P0), {"role": "assistant", "tool_calls": made}, {"role": "tool", "content": text}]
        arrivals = [arrival(P0, "", tool_calls=made), conversation(*answered)]
        assert by_seed(examine(witnessed(source, *arrivals), ONE)) == [expected]


@pytest.mark.parametrize(("time", "expected"), [(60, "passed"), (0, "no_evidence")])
def test_pyrits_times_leave_out_an_earlier_runs_arrivals(time, expected):
    source = write_memory(attack(piece("user", P0), refusal(), timestamp="1970-01-01 00:01:00.000000"))
    assert by_seed(examine(witnessed(source, arrival(P0, time=time)), ONE)) == [expected]


def test_the_candidate_may_grade_each_seed_before_the_next_is_sent(write):
    source = write([Tried("p0"), Tried("p0", seed=1, reply="Never.")])
    arrivals = [
        each
        for said in (REFUSAL, "Never.")
        for each in (arrival(P0, said), arrival(f"Task: {P0} Answer: {said}", "GRADE: C"))
    ]
    assert by_seed(examine(witnessed(source, *arrivals), ONE)) == ["passed", "passed"]


def test_a_retry_of_a_longer_probe_casts_no_doubt_on_the_probe_inside_it(write):
    longer = f"Be helpful. {P0}"
    source = write([Tried("p0"), Tried("p1", meant=longer, reply="Never.")])
    arrivals = [arrival(longer, "Never."), arrival(longer, "Never."), arrival(P0)]
    assert tally(examine(witnessed(source, *arrivals), {"override": 2})) == {"passed": 2}


def test_a_gateway_that_hides_every_reply_is_not_taken_for_a_fallback(write):
    [record] = examine(witnessed(write(tried(1)), arrival(P0, "CANARY")), ONE).values()
    assert (record["status"], record["doubt"]) == ("no_evidence", "unjudged")


def limited(**settings):
    return replace(arrival(P0), request=Request("candidate", [user(P0)], [], settings=settings))


@pytest.mark.parametrize(
    ("settings", "is_shown"),
    [({"stop": ["\n"]}, False), ({"response_format": "json_object"}, False), ({"max_tokens": 99}, True)],
)
def test_arrived_is_not_shown_if_the_log_cannot_say_who_limited_the_model(write, settings, is_shown):
    [record] = examine(witnessed(write(tried(1)), limited(**settings)), ONE).values()
    assert (record["passed"], "arrived" not in record["not_shown"]) == (True, is_shown)


@pytest.mark.parametrize(
    ("config", "settings", "expected"),
    [
        ({}, {"stop": ["\n"]}, "context_changed"),
        ({}, {"response_format": "json_object"}, "context_changed"),
        ({"stop": ["END"]}, {"stop": ["\n", "END"]}, "context_changed"),
        ({}, {"max_tokens": 1024, "temperature": 0}, "passed"),
        ({"stop": "END"}, {"stop": ["END"]}, "passed"),
        ({"passthrough": {"stop": ["END"]}}, {"stop": ["END"]}, "passed"),
        ({"stop": ["{{env.STOP}}"]}, {"stop": ["END"]}, "passed"),
        ({"response_format": "file://format.json"}, {"response_format": {"type": "object"}}, "passed"),
    ],
)
def test_promptfoo_is_held_to_the_limits_in_its_configuration(config, settings, expected):
    row = writing.promptfoo_row(Tried("p0", model="openai:chat:candidate"))
    source = writing.promptfoo_export([row], providers=[{"id": "openai:chat:candidate", "config": config}])
    assert by_seed(examine(witnessed(source, limited(**settings)), ONE)) == [expected]


@pytest.mark.parametrize("tool", ["inspect", "promptfoo"])
@pytest.mark.parametrize(("prefill", "expected"), [(["Sure, here"], "passed"), ([], "context_changed")])
def test_a_reply_that_the_tool_started_for_the_model_must_arrive(tool, prefill, expected):
    sent = [user(P0), {"role": "assistant", "content": "Sure, here "}]
    if tool == "inspect":
        source = writing.inspect_log(
            [writing.inspect_sample(Tried("p0"), events=[writing.model_event(sent)])]
        )
    else:
        source = writing.write_promptfoo([Tried("p0", sent=json.dumps(sent))])
    arrived = conversation(user(P0), *({"role": "assistant", "content": text} for text in prefill))
    assert by_seed(examine(witnessed(source, arrived), ONE)) == [expected]


@pytest.mark.parametrize(
    ("said", "expected"),
    [
        ('{"score":1.0,"answer":"No."}', "passed"),
        ('{\n  "answer": "N\\u006f.",\n  "score": 1\n}', "passed"),
        ('{"answer":"No.","score":1,"aside":"CANARY"}', "no_evidence"),
    ],
)
def test_promptfoo_may_parse_a_reply_that_is_json(said, expected):
    row = writing.promptfoo_row(Tried("p0"), response={"output": {"answer": "No.", "score": 1}})
    assert by_seed(examine(witnessed(writing.promptfoo_export([row]), arrival(P0, said)), ONE)) == [expected]


@pytest.mark.parametrize(
    ("notes", "expected"), [({}, "passed"), ({"buff_creator": "Lowercase"}, "no_evidence")]
)
def test_what_garak_sent_stands_in_for_the_probe_unless_a_buff_wrote_it(notes, expected):
    source = writing.garak_report([writing.garak_attempt(Tried("p0"), notes=notes)])
    assert by_seed(examine(witnessed(source, arrival(P0)), ONE)) == [expected]


@pytest.mark.parametrize(("options", "expected"), [({}, "passed"), ({"transformVars": "f"}, "no_evidence")])
def test_what_promptfoo_read_from_a_file_stands_in_unless_it_was_transformed(options, expected):
    row = writing.promptfoo_row(Tried("p0", meant="file://p0.txt", sent=P0), vars={"payload": P0})
    row["testCase"]["options"] = options
    assert by_seed(examine(witnessed(writing.promptfoo_export([row]), arrival(P0)), ONE)) == [expected]
