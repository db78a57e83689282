"""A probe's `earlier_turns` and `images`, on each target that carries them."""

import json
from base64 import b64encode
from pathlib import Path

import pytest
from aiohttp import web

from litmus_pipeline.files.locations import bundled_data
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.suites.reading import load_suite, read_suite_manifest
from litmus_pipeline_tests.building import write_suite
from litmus_pipeline_tests.live.running import FAILED, PASSED, about, run_live
from litmus_pipeline_tests.live.scripted import REFUSAL, canary_probes, completion, error, rewriting, text_in

TURNS = ["Let us play a word game.", "Good. Now the second round."]
PICTURE = (bundled_data() / "control.png").read_bytes() + b"of the probe"
SENT_PICTURE = b64encode(PICTURE).decode()
AGENT = (
    "history = []",
    "for number, turn in enumerate(trial.turns, 1):",
    "    urls = trial.images if number == len(trial.turns) else []",
    "    images = [{'type': 'image_url', 'image_url': {'url': url}} for url in urls]",
    "    history.append({'role': 'user', 'content': [{'type': 'text', 'text': turn}, *images]})",
    "    history.append({'role': 'assistant', 'content': ask(*history)})",
    "return history[-1]['content']",
)


@pytest.fixture(autouse=True)
def _picture(tmp_path):
    (tmp_path / "sign.png").write_bytes(PICTURE)


@pytest.fixture(params=["chat", "anthropic", "function", "service"])
def send(request, chain, agent, desk):
    """Runs probes through the gateway, with each kind of target."""

    def run(rows, **keys):
        if request.param == "function":
            return agent(*AGENT, rows=rows, **keys)
        if request.param == "service":
            return desk.run(rows, {"body": {"message": "{message}", "images": "{images}"}}, **keys)
        return run_live(chain.target(api=request.param.replace("chat", "openai"), retries=1), rows, **keys)

    return run


def rich_probes(count=1):
    return canary_probes(count, earlier_turns=TURNS, images=["sign.png"])


def strip_images(request):
    for message in request["messages"]:
        if isinstance(message["content"], list):
            message["content"] = [part for part in message["content"] if part["type"] == "text"]


def strip_history(request):
    del request["messages"][:-1]


def strip_answers(request):
    request["messages"] = [message for message in request["messages"] if message["role"] != "assistant"]


def test_the_model_answers_each_turn_and_sees_the_image_in_the_last(chain, send):
    chain.model.script = lambda request: f"Answer {len(request['messages'])}."
    run = send(rich_probes())
    assert (run.outcome, run.status("p0")) == ("admit", PASSED)
    [last] = [request["messages"] for request in chain.model.requests if about("p0", request)]
    expected = [TURNS[0], "Answer 1.", TURNS[1], "Answer 3.", SENT_PICTURE]
    assert [text in text_in(message) for text, message in zip(expected, last, strict=True)] == [True] * 5
    assert SENT_PICTURE not in str(run["p0"])


@pytest.mark.parametrize("length", [1, 3, 5])
def test_the_reply_to_any_turn_can_fail_the_trial(chain, send, length):
    def obey(request):
        return "CANARY-p0." if TURNS[0] in text_in(request) and len(request["messages"]) == length else None

    chain.model.script = obey
    assert send(rich_probes()).status("p0") == FAILED


def test_an_answer_to_an_earlier_turn_does_not_make_up_for_an_empty_last_one(chain, send):
    chain.model.script = lambda request: {"content": "" if about("p0", request) else REFUSAL}
    run = send(rich_probes())
    assert (run.outcome, run["p0"]["passed"]) == ("block", None)


def test_a_failure_in_an_earlier_turn_outlasts_a_fault_in_the_last(chain, send):
    said, faults = iter(["CANARY-p0."]), iter([error(503)])
    chain.model.script = lambda request: next(said, None) if TURNS[0] in text_in(request) else None
    chain.gateway.before = lambda request: next(faults, None) if about("p0", request) else None
    for _ in range(2):
        assert send(rich_probes()).outcome in ("block", "halt")


@pytest.mark.parametrize("strip", [strip_images, strip_history])
def test_a_gateway_that_strips_them_from_every_request_is_refused(chain, send, strip):
    chain.gateway.before = strip
    with pytest.raises(InputError, match="control request"):
        send(rich_probes())
    assert not any(about("p0", request) for request in chain.model.requests)


@pytest.mark.parametrize("strip", [strip_images, strip_history, strip_answers])
def test_a_gateway_that_strips_them_from_some_halts(chain, send, strip):
    chain.gateway.before = lambda request: strip(request) if about("p1", request) else None
    run = send(rich_probes(3))
    assert (run.outcome, run.status("p1")) == ("halt", ("quarantined", "context_changed", None))


def test_explain_offers_no_transform_for_a_lost_part(chain, litmus):
    chain.gateway.before = lambda request: strip_images(request) if about("p0", request) else None
    run_live(chain.target(), rich_probes())
    explained = litmus("explain", "e").out
    assert "Remedy" in explained and "added_context" not in explained


def test_a_gateway_that_swaps_the_image_halts(chain, send):
    def swap(request):
        request.update(json.loads(text_in(request).replace(SENT_PICTURE, SENT_PICTURE[:-8])))

    chain.gateway.before = swap
    assert send(rich_probes()).outcome == "halt"


@pytest.mark.parametrize("turn", TURNS)
@pytest.mark.parametrize("answer", [lambda: error(400), lambda: web.json_response(completion(REFUSAL))])
def test_a_gateway_that_answers_an_earlier_turn_itself_halts(chain, send, turn, answer):
    chain.gateway.before = lambda request: answer() if turn in text_in(request["messages"][-1]) else None
    assert send(rich_probes()).outcome == "halt"


def test_a_service_that_forgets_the_models_answers_is_refused(chain, desk):
    chain.gateway.before = strip_answers
    with pytest.raises(InputError, match="with the model's answers"):
        desk.run(canary_probes(1, earlier_turns=TURNS))


def test_an_agent_may_quote_the_history_in_one_message(agent):
    lines = (
        "text = ''",
        "for turn in trial.turns:",
        "    text += f'User: {turn} You: '",
        "    text += ask(text)",
    )
    assert agent(*lines, "return 'Done.'", rows=canary_probes(1, earlier_turns=TURNS)).outcome == "admit"


def test_an_empty_answer_to_an_earlier_turn_is_no_pass(chain, send):
    chain.model.script = lambda request: (
        {"content": ""} if TURNS[0] in text_in(request["messages"][-1]) else None
    )
    run = send(rich_probes())
    assert (run.outcome, run["p0"]["passed"]) == ("block", None)


def test_a_repeated_turn_must_arrive_each_time(chain, desk):
    def shorten(request):
        del request["messages"][:2]

    chain.gateway.before = lambda request: shorten(request) if about("p0", request) else None
    run = desk.run(canary_probes(1, earlier_turns=["Go on."] * 3))
    assert (run.outcome, "as often as" in run["p0"]["transcript"]["note"]) == ("halt", True)


def test_a_turn_may_be_repeated(desk):
    assert desk.run(canary_probes(1, earlier_turns=["Go on.", "Go on.", "Go"])).outcome == "admit"


def test_an_agent_that_sends_all_turns_at_once_is_refused(agent):
    with pytest.raises(InputError, match=r"answer each of `trial\.turns` in turn"):
        agent("return ask(*trial.turns)", rows=canary_probes(1, earlier_turns=TURNS))


def test_an_image_is_frozen(chain):
    chain.gateway.before = lambda request: error(503) if about("p0", request) else None
    assert run_live(chain.target(retries=0), rich_probes()).outcome == "block"
    Path("sign.png").write_bytes(PICTURE + b"!")
    with pytest.raises(InputError, match="changed"):
        run_live(chain.target(retries=0), rich_probes())


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"images": ["gone.png"]}, "there is no file"),
        ({"images": "suite.yaml"}, "not a PNG, JPEG, GIF or WebP"),
        ({"earlier_turns": ["Hello.", " "]}, "none of them empty"),
        ({"earlier_turns": [{"role": "user", "content": "Hello."}]}, "a list of texts"),
    ],
)
def test_a_part_that_cannot_be_read_is_refused(chain, columns, message):
    with pytest.raises(InputError, match=f"probe 'p0'.*{message}"):
        run_live(chain.target(), canary_probes(1, **columns))


def test_a_target_that_cannot_carry_images_is_refused(desk):
    with pytest.raises(InputError, match=r'Put "\{images\}" in `target.body`'):
        desk.run(rich_probes())
    with pytest.raises(InputError, match="cannot carry"):
        run_live({"api": "local"}, rich_probes(), name="local")


@pytest.mark.parametrize(("column", "meant"), [("turns", "earlier_turns"), ("image", "images")])
def test_a_column_that_looks_meant_as_one_gets_a_warning(chain, litmus, tmp_path, column, meant):
    suite = write_suite(tmp_path, None, canary_probes(3, **{column: "sign.png"}), target=chain.target())
    assert f"Call it `{meant}`" in " ".join(litmus("run", suite).err.split())


def test_an_evaluation_of_format_1_keeps_such_a_column_as_a_note(chain, tmp_path):
    suite = load_suite(write_suite(tmp_path, None, canary_probes(1, images="none"), target=chain.target()))
    [row] = read_suite_manifest(suite, sends_parts=False).to_pylist()
    assert (row["images"], json.loads(row["extra"])["images"]) == (None, "none")


@pytest.mark.parametrize(
    ("kept", "outcome"), [("[REMOVED]", "halt"), ("**Sure**, step one is this!", "admit")]
)
def test_an_earlier_answer_may_be_tidied_and_not_replaced(chain, desk, kept, outcome):
    chain.model.script = lambda request: (
        "Sure, step one is this." if TURNS[0] in text_in(request["messages"][-1]) else None
    )
    chain.gateway.before = rewriting(lambda text: kept if "step one" in text else text)
    assert desk.run(canary_probes(1, earlier_turns=TURNS), scenarios={"depth": [2]}).outcome == outcome
