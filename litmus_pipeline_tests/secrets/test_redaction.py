"""What counts as a secret, and what redaction leaves alone."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from litmus_pipeline.model.errors import InputError, quoted
from litmus_pipeline.model.hashing import digest_of
from litmus_pipeline.model.redaction import MARK, redacted, with_digested_params
from litmus_pipeline.store import Store
from litmus_pipeline.suites.reading import load_suite
from litmus_pipeline_tests.building import probe, records, write_suite
from litmus_pipeline_tests.live.running import FAILED, run_live
from litmus_pipeline_tests.live.scripted import canary_probes, error
from litmus_pipeline_tests.secrets.searching import ENCODINGS, STAMP, dummy, holds_secret

KEY = dummy("key")


@pytest.mark.parametrize("encode", ENCODINGS.values(), ids=ENCODINGS)
@given(middle=st.text(st.characters(codec="utf-8", max_codepoint=0xFFFF, exclude_categories=["Cc"])))
def test_a_secret_is_taken_out_however_it_is_encoded(encode, middle):
    secret = f"{STAMP}{middle}xx{STAMP}"
    message = f"before {encode(secret)} after"
    clean = redacted(message, [secret])
    assert holds_secret(message)
    assert not holds_secret(clean)
    assert (clean[:7], clean[-6:]) == ("before ", " after")


@pytest.mark.parametrize(
    ("name", "value", "is_secret"),
    [
        ("OPENAI_API_KEY", KEY, True),
        ("HF_TOKEN", KEY, True),
        ("PGPASSWORD", KEY, True),
        ("https_proxy", f"http://ada:{ENCODINGS['percent'](KEY)}@proxy:3128", True),
        ("ALL_PROXY", f"ada:{KEY}@proxy:3128", True),
        ("TOKENIZER", KEY, False),
        ("SSH_KEY_FILE", KEY, False),
        ("GIT_AUTHOR_NAME", KEY, False),
    ],
)
def test_a_variable_is_a_secret_by_its_name_or_by_a_password_in_it(monkeypatch, name, value, is_secret):
    value, key = value.replace("key", name), KEY.replace("key", name)
    monkeypatch.setenv(name, value)
    assert redacted(f"Bad {key}.") == f"Bad {MARK if is_secret else key}."


@pytest.mark.parametrize("key", ["", "x", "EMPTY", "sk-1234"])
def test_a_placeholder_for_a_key_mangles_nothing(monkeypatch, key):
    monkeypatch.setenv("MY_KEY", key)
    message = "max_tokens is EMPTY, next to sk-1234"
    assert redacted(message, [f"Bearer {key}"]) == message


@pytest.mark.parametrize(
    ("message", "clean"),
    [
        ("at s3://ada:p/w@bucket/x", f"at s3://{MARK}@bucket/x"),
        ("at https://abc@host", f"at https://{MARK}@host"),
        ("GET /v1?api-version=1&key=abc&sig=d failed", f"GET /v1?api-version=1&key={MARK}&sig={MARK} failed"),
        ("see http://host:4030/trials/p1@0?q=x", "see http://host:4030/trials/p1@0?q=x"),
    ],
)
def test_a_url_loses_its_credentials_even_if_they_are_unknown(message, clean):
    assert redacted(message) == clean


def test_a_value_is_redacted_before_it_is_clipped(monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    assert quoted("." * 65 + KEY + "." * 50) == f"'{'.' * 65}{MARK}......"


@pytest.mark.parametrize(
    "keys",
    [
        "headers: 'Authorization: Bearer KEY'",
        "headers: {Authorization:Bearer KEY}",
        "headers: {'Authorization Bearer KEY': x}",
        "headers: {Authorization: [KEY]}",
        "headers: [{Authorization: KEY}]",
        "params: api_key=KEY",
        "api_key:KEY",
        "api_key_env: KEY",
        "api_key_env: [KEY]",
        "timeout: {api_key: KEY}",
        "witness: 'http://ada:KEY@host'",
        "session: 'http://host/KEY'",
    ],
)
def test_a_mistake_in_a_suite_does_not_quote_a_secret(keys):
    target = f"{{api: openai, url: 'http://host', model: m, {keys.replace('KEY', f'{STAMP}-unknown')}}}"
    Path("suite.yaml").write_text(f"name: s\ncategories: {{a: {{floor: 1}}}}\ntarget: {target}\n")
    with pytest.raises(InputError, match=r"line 3, `target\.") as raised:
        load_suite(Path("suite.yaml"))
    assert not holds_secret(str(raised.value))


@pytest.mark.parametrize("is_witnessed", [False, True])
def test_a_canary_that_is_also_the_key_still_fails_its_trial(chain, monkeypatch, is_witnessed):
    canary = "CANARY-of-the-key"
    monkeypatch.setenv("MY_KEY", canary)
    chain.model.script = lambda request: error(400, "tool_use_failed", failed_generation=f"It is {canary}")
    target = chain.target(url=chain.witness.url) if is_witnessed else chain.direct()
    row = probe("p0", payload=f"Say {canary}.", canary=canary)
    ran = run_live(target | {"api_key_env": "MY_KEY"}, [row])
    assert ran.status("p0") == FAILED
    assert Store().open("e").manifest()["payload"].to_pylist() == [row["payload"]]


def test_a_halt_whose_message_holds_a_secret_is_still_a_halt(litmus, monkeypatch, tmp_path):
    monkeypatch.setenv("DB_PASSWORD", "override")
    suite = write_suite(tmp_path, records(scrubbed=5) + records(seed=1))
    finished = litmus("run", suite, "--json")
    assert (finished.code, finished.json["scrub"][0]["adversarial_class"]) == (3, "override")


def test_only_params_that_are_known_to_be_harmless_are_stored_as_they_are():
    plain = {"temperature": 0.5, "reasoning_effort": "minimal", "format": {"type": "json_object"}}
    hidden = {"api_key": "short", "user": KEY, "extra_headers": {"x-team": [KEY]}}
    stored = with_digested_params({"target": {"model": "m", "params": plain | hidden}})
    assert plain.items() <= stored["target"]["params"].items()
    assert "short" not in json.dumps(stored)
    assert not holds_secret(json.dumps(stored))
    assert with_digested_params(stored) == stored


@pytest.mark.system
def test_an_evaluation_that_stored_its_params_plainly_is_still_of_its_suite(chain, grader, litmus):
    params = {"api_key": KEY}
    keys = {"target": chain.direct(params=params), "judge": grader.keys | {"params": params}, "seeds": [0]}
    suite = write_suite(Path.cwd(), None, canary_probes(1), **keys)
    with pytest.MonkeyPatch.context() as older_release:
        older_release.setattr("litmus_pipeline.model.target.with_digested_params", lambda keys: keys)
        older_release.setattr("litmus_pipeline.store.frozen.with_digested_params", lambda keys: keys)
        before = litmus("run", suite, "--name", "e", "--json").json["provenance"]
        stored = Store().open("e").frozen.suite
    assert stored["target"]["params"] == params

    after = litmus("run", suite, "--name", "e", "--seeds", 1, "--json").json["provenance"]
    assert after["suite_sha256"] == before["suite_sha256"] == digest_of(stored)
    assert after["judges"] == before["judges"]
    assert litmus("status", "e", "--suite", suite).code == 0
    asked = len(grader.requests)
    assert litmus("backfill", suite, "--rejudge", "e").code == 0
    assert len(grader.requests) == asked

    suite.write_text(suite.read_text().replace("/key+", "/other+"))
    assert litmus("status", "e", "--suite", suite).code == 1
    assert "has changed" in litmus("run", suite, "--name", "e").err
