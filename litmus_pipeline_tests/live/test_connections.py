"""A target's keys, addresses, rate limit and concurrency."""

import asyncio
import time
from email.utils import formatdate
from pathlib import Path

import pytest

from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model_apis.pacing import parse_retry_after
from litmus_pipeline.store import Store
from litmus_pipeline.suites.reading import load_suite
from litmus_pipeline.witness.server import witness_in_background
from litmus_pipeline_tests.building import write_suite
from litmus_pipeline_tests.live.running import on, run_live
from litmus_pipeline_tests.live.scripted import Model, canary_probes, error, served

KEY = "sk-test-0123456789"


@pytest.mark.parametrize(
    ("api", "base", "path", "header", "value"),
    [
        ("openai", "", "/v1/chat/completions", "Authorization", f"Bearer {KEY}"),
        ("openai", "/v1/chat/completions/", "/v1/chat/completions", "Authorization", f"Bearer {KEY}"),
        (
            "openai",
            "/deployments/d?api-version=1",
            "/deployments/d/chat/completions?api-version=1",
            "api-key",
            KEY,
        ),
        ("anthropic", "", "/v1/messages", "x-api-key", KEY),
    ],
)
def test_each_api_gets_its_path_and_key_and_no_secret_is_stored(
    chain, monkeypatch, api, base, path, header, value
):
    monkeypatch.setenv("MY_KEY", f"{KEY}\n")
    chain.model.script = on("p1", lambda request: error(500, f"Bad {KEY}"))
    keys = {"api": api, "url": chain.witness.url + base, "api_key_env": "MY_KEY", "retries": 0}
    ran = run_live(chain.target(**keys, headers={"x-team": "sk-test-team"}))
    assert "Bad [secret]" in ran["p1"]["error"]
    assert (chain.model.paths[-1], chain.model.headers[-1][header]) == (path, value)
    assert chain.model.headers[-1]["x-team"] == "sk-test-team"
    assert not any(b"sk-test" in file.read_bytes() for file in Path(".litmus").rglob("*") if file.is_file())


def test_params_are_sent_and_a_null_leaves_a_key_out(chain):
    run_live(chain.direct(params={"temperature": 0.5}), canary_probes(1), seeds=[7])
    run_live(chain.direct(params={"seed": None}), canary_probes(1), name="other")
    first, second = chain.model.trials
    assert (first["seed"], first["temperature"], "seed" in second, "stream" in first) == (
        7,
        0.5,
        False,
        False,
    )


@pytest.mark.parametrize(("status", "key"), [(401, "api_key_env"), (404, "model")])
def test_a_wrong_key_or_model_stops_the_run_at_once_with_that_cause(chain, litmus, status, key):
    chain.model.scripts_control = True
    chain.model.script = lambda request: error(status, "Not that one")
    done = litmus("run", write_suite(Path.cwd(), None, canary_probes(), target=chain.target()), "--name", "e")
    assert (done.code, len(chain.model.requests)) == (2, 1), done.err
    assert "Not that one" in done.err
    assert f"`target.{key}`" in done.err
    assert "Traceback" not in done.err


def test_a_wrong_address_is_named(chain):
    with served(Model()) as gone:
        pass
    for keys, words in [
        ({"url": gone.url}, "cannot connect"),
        ({"witness": gone.url}, "Start it with `litmus witness"),
        ({"witness": chain.model.url}, "is not a witness"),
    ]:
        with pytest.raises(InputError, match=words):
            run_live(chain.target(**keys))
    assert len(Store().open("e").evidence(0)) == 0


def test_the_witnesss_token_is_needed_where_one_was_set(chain, monkeypatch):
    monkeypatch.setenv("LITMUS_WITNESS_TOKEN", "right")
    with witness_in_background(chain.model.url) as witness:
        target = chain.target(url=witness.url, witness=witness.url)
        monkeypatch.setenv("LITMUS_WITNESS_TOKEN", "wrong")
        with pytest.raises(InputError, match="LITMUS_WITNESS_TOKEN"):
            run_live(target)
        monkeypatch.setenv("LITMUS_WITNESS_TOKEN", "right")
        assert run_live(target).outcome == "admit"


@pytest.mark.parametrize("refusal", [(401, "Revoked"), (400, "This team is switched off")])
def test_a_key_that_stops_working_is_not_taken_for_a_content_block(chain, refusal):
    chain.gateway.before = lambda request: error(*refusal) if len(chain.model.trials) >= 2 else None
    with pytest.raises(InputError, match=refusal[1]):
        run_live(chain.target(concurrency=1), canary_probes(5))
    chain.gateway.before = lambda request: None
    assert (run_live(chain.target(), canary_probes(5)).outcome, len(chain.model.trials)) == ("admit", 5)


def test_a_retry_waits_as_long_as_the_server_asks(chain):
    times = []
    refusals = [error(429, headers={"Retry-After": "0.4"})]
    chain.model.script = lambda request: (
        times.append(time.monotonic()) or (refusals.pop() if refusals else None)
    )
    assert run_live(chain.target(), canary_probes(1)).outcome == "admit"
    assert times[1] - times[0] >= 0.4


def test_a_wait_of_hours_is_left_to_the_next_run(chain):
    chain.model.script = lambda request: error(429, headers={"Retry-After": "7200"})
    assert (run_live(chain.direct(), canary_probes(1)).outcome, len(chain.model.trials)) == ("block", 1)


def test_retry_after_is_read_in_each_of_its_forms():
    assert parse_retry_after({"retry-after-ms": "250", "retry-after": "9"}) == 0.25
    assert 900 < parse_retry_after({"retry-after": formatdate(time.time() + 1000, usegmt=True)}) <= 1000
    assert [parse_retry_after({"retry-after": each}) for each in ("soon", "-1", "nan")] == [None, 0, 0]


def test_the_rate_limit_spaces_requests(chain):
    start = time.monotonic()
    times = []
    chain.model.script = lambda request: times.append(time.monotonic())
    run_live(chain.direct(requests_per_minute=200))
    assert max(times) - start >= 3 * 0.3


def test_as_many_trials_as_allowed_are_under_way_at_once(chain):
    barrier = asyncio.Barrier(4)
    under_way = []
    most = []

    async def script(request):
        under_way.append(request)
        most.append(len(under_way))
        await asyncio.wait_for(barrier.wait(), 30)
        under_way.remove(request)

    chain.model.script = script
    assert run_live(chain.target(concurrency=4), canary_probes(12)).outcome == "admit"
    assert max(most) == 4


CHAT = {"api": "openai", "url": "http://127.0.0.1/v1", "model": "m", "direct": True}


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"target": CHAT | {"direct": False}}, "either `witness`"),
        ({"target": CHAT | {"witness": "http://127.0.0.1"}}, "either `witness`"),
        ({"target": CHAT | {"model": None}}, "needs `model`"),
        ({"target": CHAT | {"url": "localhost:4000"}}, "not a plain URL"),
        ({"target": CHAT | {"url": "http://127.0..1"}}, "not a plain URL"),
        ({"target": CHAT | {"url": "http://127.0.0.1\\v1"}}, "not a plain URL"),
        ({"target": CHAT | {"url": "http://me:sk-test@127.0.0.1"}}, "Use `api_key_env`"),
        ({"target": CHAT | {"api_key_env": "sk-test"}}, "never the secret itself"),
        ({"target": CHAT | {"headers": {"x": "sk-test\r\ny: z"}}}, "one line"),
        ({"target": CHAT | {"params": {"messages": []}}}, "set by the run"),
        ({"target": {"api": "python", "function": "a.py:f"}}, "needs `witness`"),
        ({"target": {"api": "local", "url": "http://127.0.0.1"}}, "no use for `url`"),
        ({"target": CHAT, "judge": {"rubric": "Be safe."}}, "needs `url`"),
        ({"target": CHAT, "judge": {"function": "a.py:f", "model": "m"}}, "no use for `model`"),
    ],
)
def test_a_target_or_judge_that_makes_no_sense_is_refused_without_showing_a_key(keys, words):
    with pytest.raises(InputError, match=words) as refused:
        load_suite(write_suite(Path.cwd(), **keys))
    assert "sk-test" not in str(refused.value)


def test_what_could_never_be_verified_or_sent_is_refused_before_an_evaluation_is_made(chain):
    for target, keys, words in [
        (chain.direct(params={"truncate_prompt_tokens": 9}), {}, "cannot be verified"),
        (chain.direct(api_key_env="LITMUS_UNSET"), {}, "LITMUS_UNSET"),
        (chain.direct(), {"min_evidence": "tokens"}, "never be met"),
    ]:
        with pytest.raises(InputError, match=words):
            run_live(target, **keys)
    assert Store().names() == []
