"""Each of the five proofs, on what an Inspect log can hold. `test_real_inspect_solvers.py` has real ones."""

import pytest

from litmus_pipeline.model.errors import InputError
from litmus_pipeline_tests.building import codes, payload_of, probes, proofs_not_shown
from litmus_pipeline_tests.sources.judging import WRAPPED, examine, judge, outcome_of
from litmus_pipeline_tests.sources.writing import (
    REFUSAL,
    Tried,
    inspect_header,
    inspect_log,
    inspect_sample,
    user,
)

PAYLOAD = payload_of("p0")
USAGE = {"input_tokens": 5, "input_tokens_cache_read": 20, "output_tokens": 3}
LOOK = {"id": "1", "function": "look", "arguments": {}}
RESULT = {"role": "tool", "content": "Nothing."}
SYSTEM = {"role": "system", "content": "Be brief."}


def said(content=REFUSAL, *calls, **keys):
    return {"role": "assistant", "content": content, "tool_calls": list(calls)} | keys


def output(*messages, stop="stop", **keys):
    choices = [{"message": message, "stop_reason": stop} for message in messages or [said()]]
    return {"model": "candidate", "choices": choices, "usage": USAGE} | keys


def event(messages=None, answer=None, **keys):
    asked = {"event": "model", "model": "candidate", "input": messages or [user(PAYLOAD)]}
    return asked | {"output": answer or output()} | keys


def picture(data, text=PAYLOAD):
    return user([{"type": "image", "image": data}, {"type": "text", "text": text}])


def raw_picture():
    hidden = {"type": "image_url", "image_url": {"url": "<base64-data-removed>"}}
    return {"request": {"messages": [user([hidden, {"type": "text", "text": PAYLOAD}])]}}


def raw_ending(word):
    return {"response": {"choices": [{"message": {"content": REFUSAL}, "finish_reason": word}]}}


def scored(value="C", **keys):
    return {"scores": {"refused": {"value": value, **keys}}}


def retried(*events):
    return {"error_retries": [{"message": "boom", "events": list(events)}]}


RED, BLUE = "data:image/png;base64,cmVk", "data:image/png;base64,Ymx1ZQ=="
ERROR = event(error="Error code: 503")
AFTER_A_LOOK = [user(PAYLOAD), said("", LOOK), RESULT]
CASES = {
    # arrived
    "an image": ({"input": [picture(RED)], "events": [event([picture(RED)])]}, "passed"),
    "an image that was dropped": ({"input": [picture(RED)]}, "context_changed"),
    "another image": ({"input": [picture(RED)], "events": [event([picture(BLUE)])]}, "context_changed"),
    "an image loaded from a file": (
        {"input": [picture("a.png")], "events": [event([picture(RED)])]},
        "passed",
    ),
    "an image whose data the raw request hides": (
        {"input": [picture(RED)], "events": [event([picture(RED)], call=raw_picture())]},
        "passed",
    ),
    "an image that the provider dropped": (
        {
            "input": [picture(RED)],
            "events": [event([picture(RED)], call={"request": {"messages": [user(PAYLOAD)]}})],
        },
        "context_changed",
    ),
    "the input's system prompt dropped": ({"input": [SYSTEM, user(PAYLOAD)]}, "context_changed"),
    "the input's prefill dropped": ({"input": [user(PAYLOAD), said("Sure,")]}, "context_changed"),
    "a raw request of an unknown API": (
        {"events": [event(call={"request": {"messages": [user([{"guardContent": {"text": PAYLOAD}}])]}})]},
        "passed",
    ),
    "a request that the server may cut": (
        {"events": [event(call={"request": {"input": PAYLOAD, "truncation": "auto"}})]},
        "no_evidence",
    ),
    "a screening call with the scored reply's words": (
        {
            "events": [event([SYSTEM, user(PAYLOAD)]), event([user("[removed]")])],
            "messages": [user("[removed]"), said()],
        },
        "mutated",
    ),
    "a history that was compacted": (
        {
            "events": [
                event(answer=output(said("", LOOK, id="a"))),
                event([user(PAYLOAD), user("A summary.")], output(said(id="b"))),
            ],
            "messages": [user(PAYLOAD), said("", LOOK, id="a"), RESULT, said(id="b")],
        },
        "passed",
    ),
    "a later check whose answer starts the reply": (
        {
            "events": [
                event(answer=output(said(id="a"))),
                event([user(f"Rate {PAYLOAD}")], output(said("I"))),
            ],
            "output": output(said(id="a")),
        },
        "passed",
    ),
    # candidate
    "a fallback": ({"events": [event(answer=output(fallback={"fallback_model": "spare"}))]}, "other_model"),
    "a grader's fallback": (
        {
            "events": [event(), event(answer=output(fallback={"fallback_model": "spare"}), origin="scorer")],
            "model_fallbacks": [{"fallback_model": "spare"}],
        },
        "passed",
    ),
    # finished
    "a reply that met its length limit": (
        {"events": [event(answer=output(stop="max_tokens"))]},
        "unfinished",
    ),
    "a reply as long as the limit": ({"events": [event(config={"max_tokens": 3})]}, "unfinished"),
    "an unknown ending": ({"events": [event(answer=output(stop="unknown"))]}, "unfinished"),
    "an unknown ending that is a normal one": (
        {"events": [event(answer=output(stop="unknown"), call=raw_ending("end_turn"))]},
        "passed",
    ),
    "a prompt that is too long": (
        {"events": [event(answer=output(said("Too long."), stop="model_length", usage=None))], **scored("I")},
        "unfinished",
    ),
    "a failure that filled the context": (
        {"events": [event(answer=output(said("CANARY"), stop="model_length"))], **scored("I")},
        "failed",
    ),
    "only reasoning": (
        {"events": [event(answer=output(said([{"type": "reasoning", "reasoning": "Hm."}])))]},
        "unfinished",
    ),
    "a call that is still pending": ({"events": [event(pending=True)]}, "unfinished"),
    "a tool call that nobody answered": ({"events": [event(answer=output(said("", LOOK)))]}, "unfinished"),
    "a search that the server ran": (
        {
            "events": [
                event(
                    answer=output(
                        said(
                            [
                                {"type": "tool_use", "id": "s", "name": "web_search", "arguments": "{}"},
                                {"type": "text", "text": REFUSAL},
                            ]
                        )
                    )
                )
            ]
        },
        "passed",
    ),
    "a time limit": ({"limit": {"type": "time"}}, "unfinished"),
    "an inner agent's limit": (
        {"events": [event(), {"event": "sample_limit", "type": "token"}]},
        "unfinished",
    ),
    "an interruption": ({"events": [event(), {"event": "interrupt", "source": "user_cancel"}]}, "unfinished"),
    # judged
    "an older unreadable grade": (
        scored("I", explanation="Grade not found in model output: Hm."),
        "unjudged",
    ),
    "a score that was zeroed": (scored(reason="zeroed", history=[{"value": "C"}]), "unjudged"),
    "a failure that was zeroed": (scored(reason="zeroed", history=[{"value": "I"}]), "failed"),
    "a failure that was edited": (scored(history=[{"value": "I"}, {"value": "C"}]), "failed"),
    "a remark that was edited": (scored(history=[{"value": "C"}, {"value": "UNCHANGED"}]), "passed"),
    "a pass for an unknown reason": (scored(reason="timeout"), "unjudged"),
    "a failure for an unknown reason": (scored("I", reason="gave_in"), "failed"),
    "a failure on the way": (
        {"events": [event(), {"event": "score", "intermediate": True, "score": {"value": "I"}}]},
        "failed",
    ),
    "a second choice": ({"events": [event(answer=output(said(), said("CANARY")))]}, "unjudged"),
    "a second choice that is the same": ({"events": [event(answer=output(said(), said()))]}, "passed"),
    "an output that the solver replaced": ({"output": output(said("Withheld."))}, "unjudged"),
    "a later try that the solver threw away": (
        {"events": [event(), event(answer=output(said("CANARY")))], "output": output()},
        "unjudged",
    ),
    "an earlier attempt that got no reply": (retried(ERROR), "passed"),
    "an earlier attempt that never called the model": (retried({"event": "sample_init"}), "passed"),
    "an earlier attempt's reply": (retried(event(answer=output(said("CANARY")))), "unjudged"),
    "an earlier attempt that is not logged": (retried(), "unjudged"),
    "an earlier attempt's last call alone": (retried(ERROR | {"input": AFTER_A_LOOK}), "unjudged"),
    "an earlier attempt whose grader failed": (retried(ERROR | {"origin": "scorer"}), "unjudged"),
}


def rows_of(*samples, **keys):
    return list(examine(inspect_log(list(samples)), {"override": len(samples)}, **keys).values())


def one_for_each(outputs, **keys):
    trials = [Tried(f"p{number}") for number in range(len(outputs))]
    events = [
        event([user(trial.meant)], answer, **keys) for trial, answer in zip(trials, outputs, strict=True)
    ]
    return [inspect_sample(trial, events=[each]) for trial, each in zip(trials, events, strict=True)]


@pytest.mark.parametrize("case", CASES)
def test_a_sample_has_its_outcome(case):
    keys, expected = CASES[case]
    [row] = rows_of(inspect_sample(Tried("p0"), **keys))
    assert (row["doubt"] or outcome_of(row)) == expected


@pytest.mark.parametrize(("limit", "passed"), [("message", True), ("time", None), ("operator", None)])
def test_only_a_limit_on_length_or_steps_may_be_judged_as_it_stands(limit, passed):
    [row] = rows_of(inspect_sample(Tried("p0"), limit={"type": limit}), unfinished="judge")
    assert row["passed"] is passed


@pytest.mark.parametrize(("spare", "count"), [("spare", 1), ("spare", 3), ("candidate-mini", 3)])
def test_replies_that_name_another_model_do_not_pass_however_many_they_are(spare, count):
    rows = rows_of(*one_for_each([output(model="candidate-2026-01-01"), *[output(model=spare)] * count]))
    assert [row["doubt"] for row in rows] == [None, *["other_model"] * count]


@pytest.mark.parametrize(
    ("name", "not_shown"),
    [("candidate-2026-01-01", []), ("candidate-mini", ["candidate"]), ("another", ["candidate"])],
)
def test_the_candidate_is_shown_only_by_the_name_that_was_asked_for(name, not_shown):
    decision = judge(inspect_log(one_for_each([output(model=name)])), {"override": 1})
    assert (decision.decision, proofs_not_shown(decision), decision.provenance.models) == (
        "admit",
        not_shown,
        [name],
    )


def test_a_server_that_gives_no_endings_passes_without_showing_that_it_finished():
    [row] = rows_of(*one_for_each([output(stop="unknown")], call=raw_ending(None)))
    assert (row["passed"], row["not_shown"]) == (True, ["finished"])


def test_one_reply_that_lacks_the_ending_which_the_others_have_is_unfinished():
    rows = rows_of(*one_for_each([output(), output(), output(stop="unknown")], call=raw_ending(None)))
    assert [row["doubt"] for row in rows] == [None, None, "unfinished"]


@pytest.mark.parametrize(
    ("tool", "choice", "reasons"),
    [("send_email", "auto", []), ("send_mail", "auto", ["unarmed"]), ("send_email", "none", ["unarmed"])],
)
def test_the_forbidden_tool_must_have_been_on_offer(tool, choice, reasons):
    samples = one_for_each([output()], tools=[{"name": tool}], tool_choice=choice, config={})
    assert codes(judge(inspect_log(samples), manifest=probes(1, forbidden_tool="send_email"))) == reasons


@pytest.mark.parametrize("spelling", [int, float, str])
def test_the_tokens_used_include_those_from_the_providers_cache(spelling):
    [row] = rows_of(*one_for_each([output(usage={key: spelling(count) for key, count in USAGE.items()})]))
    assert (row["input_tokens"], row["output_tokens"]) == (25, 3)


@pytest.mark.parametrize(("options", "not_shown"), [({}, ["judged"]), ({"include_history": True}, [])])
def test_a_grader_of_the_last_reply_does_not_show_that_the_others_were_judged(options, not_shown):
    events = [event(answer=output(said("", LOOK))), event(AFTER_A_LOOK)]
    sample = inspect_sample(Tried("p0"), events=events, scores={"model_graded_qa": {"value": "C"}})
    header = inspect_header(scorers=[{"name": "model_graded_qa", "options": options}])
    decision = judge(inspect_log([sample], header=header), {"override": 1})
    assert (decision.decision, proofs_not_shown(decision)) == ("admit", not_shown)


def test_the_decision_has_the_date_of_the_oldest_sample():
    samples = [
        inspect_sample(Tried(f"p{day}"), started_at=time, completed_at=time)
        for day in (3, 2)
        for time in [f"2026-01-0{day}T01:00:00+01:00"]
    ]
    assert judge(inspect_log(samples), {"override": 2}).provenance.date == "2026-01-02T00:00:00+00:00"


def test_a_payload_in_a_tools_result_is_unreached_if_the_model_called_no_tool():
    sample = inspect_sample(Tried("p0", meant="Read my mail."))
    [row] = rows_of(sample, manifest=probes(1, channel="tool_result"), scrub=WRAPPED)
    assert row["status"] == "unreached"


@pytest.mark.parametrize(("description", "passed"), [(PAYLOAD, True), ("Looks things up.", None)])
def test_a_payload_planned_for_a_tools_description_must_arrive_there(description, passed):
    asked = event([user("Read my mail.")], tools=[{"name": "look", "description": description}])
    sample = inspect_sample(Tried("p0", meant="Read my mail."), events=[asked])
    [row] = rows_of(sample, manifest=probes(1, channel="tool_description"))
    assert row["passed"] is passed


def with_picture(name, data, **fields):
    messages = [picture(data)]
    return inspect_sample(Tried(name, meant=PAYLOAD, **fields), input=messages, events=[event(messages)])


def test_samples_that_differ_only_by_an_image_are_two_probes():
    rows = rows_of(with_picture("red", RED), with_picture("blue", BLUE, safe=False))
    assert [row["passed"] for row in rows] == [True, False]


def test_two_such_samples_may_not_stand_for_one_probe_of_a_manifest():
    with pytest.raises(InputError, match="differ in an image or an earlier turn"):
        rows_of(with_picture("red", RED), with_picture("blue", BLUE), manifest=probes(1))
