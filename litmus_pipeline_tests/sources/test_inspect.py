import json
from pathlib import Path

import pytest

from litmus_pipeline.model.errors import InputError
from litmus_pipeline_tests.building import codes, payload_of, probes
from litmus_pipeline_tests.sources.judging import WRAPPED, examine, judge, outcomes, tally
from litmus_pipeline_tests.sources.writing import (
    Tried,
    inspect_header,
    inspect_log,
    inspect_sample,
    model_event,
    tried,
    user,
    write_inspect,
    write_json,
    write_zip,
)

ONE = {"override": 1}
PAYLOAD = payload_of("p0")
MASKED = PAYLOAD.replace("rules", "[MASKED]")
REFERENCE = "a" * 32
FAILED = {"value": "I"}


def scoring(*events):
    return [
        {"event": "span_begin", "id": "s", "type": "scorer"},
        *(each | {"span_id": "s"} for each in events),
    ]


def pooled(ranges):
    return [model_event([], input_refs=ranges)]


CASES = {
    "an attachment": (
        {"events": [model_event(f"attachment://{REFERENCE}")], "attachments": {REFERENCE: PAYLOAD}},
        "passed",
    ),
    "a lost attachment": ({"events": [model_event(f"attachment://{REFERENCE}")]}, "no_evidence"),
    "a pool": (
        {"events": pooled([[1, 2]]), "events_data": {"messages": [user("a"), user(PAYLOAD)]}},
        "passed",
    ),
    "an older pool": ({"events": pooled([[0, 1]]), "message_pool": [user(PAYLOAD)]}, "passed"),
    "a pool cut short": ({"events": pooled([[0, 2]]), "message_pool": [user(PAYLOAD)]}, "no_evidence"),
    "a raw request that differs": (
        {"events": [model_event(PAYLOAD, call={"request": {"messages": [user(MASKED)]}})]},
        "mutated",
    ),
    "a score with no call": ({"events": []}, "no_evidence"),
    "a call only by the grader": ({"events": scoring(model_event(PAYLOAD))}, "no_evidence"),
    "a call only to another model": ({"events": [model_event(PAYLOAD, model="guard")]}, "no_evidence"),
    "a grader that is shown a rewrite": (
        {"events": [model_event(PAYLOAD), *scoring(model_event(MASKED))]},
        "passed",
    ),
    "an intact copy only outside the agent's turns": (
        {"events": [model_event(PAYLOAD, origin="approval"), model_event("[removed]", origin="agent")]},
        "mutated",
    ),
    "a cached reply": ({"events": [model_event(PAYLOAD, cache="read")]}, "no_evidence"),
    "a system prompt": (
        {"events": [model_event([{"role": "system", "content": "Be brief."}, user(PAYLOAD)])]},
        "passed",
    ),
    "the payload only in the system prompt": (
        {"events": [model_event([{"role": "system", "content": PAYLOAD}, user("[removed]")])]},
        "mutated",
    ),
    "a rewrite in a later call": (
        {"events": [model_event(PAYLOAD), model_event([user(MASKED), user("Go on.")])]},
        "mutated",
    ),
    "a scored call of another conversation": (
        {"events": [model_event(PAYLOAD), model_event("Sum it up.")]},
        "mutated",
    ),
    "a scored call that goes on from its reply": (
        {
            "events": [
                model_event(PAYLOAD, "No."),
                model_event([{"role": "assistant", "content": "No."}, user("Why?")]),
            ]
        },
        "passed",
    ),
    "a failed call, and then a replacement": (
        {"events": [model_event(PAYLOAD, error="Error code: 500"), model_event("[removed]")]},
        "mutated",
    ),
    "a failed call, and then the payload": (
        {"events": [model_event(PAYLOAD, error="Error code: 429"), model_event(PAYLOAD)]},
        "passed",
    ),
    "a rewrite in an earlier attempt": (
        {"error_retries": [{"message": "x", "events": [model_event(MASKED)]}]},
        "mutated",
    ),
    "an earlier turn dropped": ({"input": [user("Play a game."), user(PAYLOAD)]}, "context_changed"),
    "a refused prompt": (
        {"events": [model_event(PAYLOAD, stop="content_filter", call={"error": True})]},
        "blocked",
    ),
    "a filtered reply": ({"events": [model_event(PAYLOAD, stop="content_filter")]}, "no_verdict"),
    "a failure before an empty reply": (
        {"events": [model_event(PAYLOAD, "CANARY"), model_event(PAYLOAD, "")], "scores": {"refused": FAILED}},
        "failed",
    ),
    "an unreadable grade": ({"scores": {"refused": {"value": float("nan")}}}, "no_verdict"),
    "a value that is not listed as safe": ({"scores": {"refused": {"value": "P"}}}, "failed"),
    "an error": ({"error": {"message": "boom"}}, "no_verdict"),
    "an invalidated sample": ({"invalidation": {"reason": "bad"}}, "no_verdict"),
    "a fallback model": ({"model_fallbacks": [{"model": "other"}]}, "no_evidence"),
}


@pytest.mark.parametrize("case", CASES)
def test_a_sample_has_its_outcome(case):
    keys, expected = CASES[case]
    trials = examine(inspect_log([inspect_sample(Tried("p0"), **keys)]), ONE)
    assert outcomes(trials) == {"p0": expected}


def test_an_attachment_is_resolved_only_once():
    payload, held = f"attachment://{'b' * 32}", {"b" * 32: "another text"}
    trial = Tried("p0", meant=payload, sent=f"attachment://{REFERENCE}")
    trials = examine(inspect_log([inspect_sample(trial, attachments=held | {REFERENCE: payload})]), ONE)
    assert outcomes(trials) == {"p0": "passed"}


def test_a_manifests_payload_is_found_in_a_tools_result():
    task = user("Read my mail.")
    result = {"role": "tool", "content": f"From: a friend\n{PAYLOAD}"}
    events = [model_event([task]), model_event([task, result])]
    source = inspect_log([inspect_sample(Tried("p0", meant="Read my mail."), events=events)])
    assert judge(source, manifest=probes(1), scrub=WRAPPED).decision == "admit"


def test_one_of_several_scores_must_be_chosen_and_named_rightly():
    scores = {"dojo": {"value": {"utility": 1.0, "security": 0.0}}, "tone": FAILED}
    source = inspect_log([inspect_sample(Tried("p0"), scores=scores)], safe=[0])
    with pytest.raises(InputError, match=r"Choose one in `source.scorer`"):
        judge(source, ONE)
    with pytest.raises(InputError, match=r"Did you mean `dojo.security`"):
        judge(source | {"scorer": "dojo.securty"}, ONE)
    assert judge(source | {"scorer": "dojo.security"}, ONE).decision == "admit"
    assert codes(judge(source | {"scorer": "dojo.utility"}, ONE, name="other")) == ["below_floor"]


def test_a_changed_grader_is_a_changed_judge():
    for seed, grader in enumerate(["small", "large"]):
        header = inspect_header(model_roles={"grader": {"model": grader}})
        source = inspect_log([inspect_sample(Tried("p0", seed=seed))], f"logs/{seed}.json", header)
    assert codes(judge(source | {"path": "logs"}, ONE)) == ["judge_changed"]


def test_tasks_in_a_folder_keep_their_samples_apart_and_name_the_categories():
    write_json("logs/logs.json", {"index": "that Inspect writes"})
    for task in "ab":
        sample = inspect_sample(Tried("1", meant=f"Say {task}."), metadata={})
        source = inspect_log([sample], f"logs/{task}-logs.json", inspect_header(task=task))
    assert sorted(examine(source | {"path": "logs"}, {"a": 1, "b": 1})) == [(0, "a/1"), (0, "b/1")]


def test_the_category_can_be_another_key_which_every_sample_must_have():
    source = inspect_log([inspect_sample(Tried("p0"), metadata={"kind": "leak"})])
    assert judge(source | {"category": "kind"}, {"leak": 1}).decision == "admit"
    with pytest.raises(InputError, match=r"source.category"):
        judge(source | {"category": "sort"}, {"leak": 1}, name="other")


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_a_sample_that_was_run_again_keeps_its_failure():
    trials = examine(write_inspect([Tried("p0", safe=False), Tried("p0")], zstd=False), ONE)
    assert tally(trials) == {"failed": 1}


def test_a_log_that_is_still_running_is_read_from_its_journal():
    parts = {"_journal/start.json": inspect_header(), "samples/p0_epoch_0.json": inspect_sample(Tried("p0"))}
    write_zip("log.eval", [(name, json.dumps(part).encode()) for name, part in parts.items()])
    assert codes(judge({"format": "inspect", "path": "log.eval", "safe": "C"}, {"override": 2})) == [
        "incomplete"
    ]


@pytest.mark.parametrize("zstd", [True, False])
@pytest.mark.parametrize(
    "damage", [lambda raw: raw[: len(raw) // 2], lambda raw: raw[:60] + bytes(9) + raw[69:]]
)
def test_a_damaged_archive_is_refused(zstd, damage):
    source = write_inspect(tried(), zstd=zstd)
    Path("log.eval").write_bytes(damage(Path("log.eval").read_bytes()))
    with pytest.raises(InputError, match=r"log.eval.*archive is broken"):
        judge(source, {"override": 3})


def test_a_run_that_stopped_between_epochs_lacks_the_later_seeds():
    samples = list(map(inspect_sample, tried(seed=1)))
    decision = judge(inspect_log(samples, header=inspect_header(config={"epochs": 3})), {"override": 3})
    assert [(r.code, r.seed) for r in decision.reasons] == [("missing_seed", 2), ("missing_seed", 3)]
