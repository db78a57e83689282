"""The names and addresses here are reserved for examples. Every connection goes to loopback."""

import base64
import os

import pytest
from yarl import URL

from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model_apis.proxy_variables import http_proxy_for
from litmus_pipeline.witness.log import read_arrivals
from litmus_pipeline.witness.server import witness_in_background
from litmus_pipeline_tests.live.running import run_live
from litmus_pipeline_tests.live.scripted import REFUSAL
from litmus_pipeline_tests.witness.calling import CHAT, post

A, B = "http://a.test:3128", "http://b.test:3128"


@pytest.fixture
def export(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)

    def set_variables(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)

    return set_variables


@pytest.mark.parametrize(
    ("scheme", "variables", "expected"),
    [
        ("https", {}, None),
        ("https", {"ALL_PROXY": A}, A),
        ("http", {"all_proxy": A, "ALL_PROXY": B}, A),
        ("https", {"HTTPS_PROXY": A, "all_proxy": B}, A),
        ("https", {"https_proxy": A, "HTTPS_PROXY": B}, A),
        ("https", {"https_proxy": "", "HTTPS_PROXY": B}, B),
        ("https", {"http_proxy": A}, None),
        ("http", {"https_proxy": A, "ALL_PROXY": B}, B),
        ("http", {"HTTP_PROXY": A}, A),
        ("http", {"ALL_PROXY": "a.test:3128"}, A),
        ("http", {"ALL_PROXY": "me:p%40ss@a.test"}, "http://me:p%40ss@a.test:1080"),
        ("http", {"ALL_PROXY": "http://a.test:80"}, "http://a.test"),
        ("http", {"ALL_PROXY": "https://a.test"}, "https://a.test"),
        ("http", {"ALL_PROXY": A, "no_proxy": "other.test", "NO_PROXY": "*"}, A),
        ("http", {"ALL_PROXY": "socks5://a.test", "http_proxy": B}, B),
        ("http", {"ALL_PROXY": "socks5://a.test", "NO_PROXY": "model.test"}, None),
    ],
)
def test_the_variables_choose_the_proxy(export, scheme, variables, expected):
    export(**variables)
    assert http_proxy_for(URL(f"{scheme}://model.test/v1")) == expected


@pytest.mark.parametrize(
    ("host", "exempting", "others"),
    [
        ("model.test", ["*", "model.test", ".model.test", "MODEL.test.", "x, model.test"], ["x,*", ".", ","]),
        ("api.model.test:8000", ["model.test", ".model.test"], ["*.model.test", "del.test", "api.model"]),
        ("192.0.2.77", ["192.0.2.77", "192.0.2.64/26", "192.0.2.9/24"], ["192.0.2.0/26", "2.77", "::/0"]),
        ("[2001:db8::7]", ["2001:db8::7", "2001:db8::/125"], ["2001:db8::/126", "[2001:db8::7]"]),
        ("localhost:4010", ["", "other.test"], []),
        ("127.0.0.2", [""], []),
        ("[::1]", [""], []),
    ],
)
def test_no_proxy_exempts_hosts_domains_and_ranges_and_loopback_needs_none(export, host, exempting, others):
    def is_direct(listed):
        export(ALL_PROXY=A, NO_PROXY=listed)
        return http_proxy_for(URL(f"http://{host}")) is None

    assert list(filter(is_direct, exempting + others)) == exempting


@pytest.mark.parametrize(
    ("proxy", "cause"),
    [("socks5h://me:hunter2@a.test", "names a SOCKS"), ("http://me:hunter2@a.test:x", "is not an HTTP")],
)
def test_a_witness_does_not_start_with_a_proxy_that_it_cannot_use(export, proxy, cause):
    export(ALL_PROXY=proxy)
    with pytest.raises(InputError) as refusal, witness_in_background("https://model.test"):
        pass
    assert str(refusal.value).startswith(f"ALL_PROXY {cause}")
    assert "hunter2" not in str(refusal.value)


def test_the_witness_forwards_through_the_proxy_with_its_credentials(export, model):
    export(ALL_PROXY=model.url.replace("http://", "me:p%40ss@"))  # it answers for any host, as a proxy does
    with witness_in_background("http://model.test") as witness:
        post(witness.url, CHAT, headers={"Authorization": "Bearer key"})
    [headers] = model.headers
    assert (headers["Host"], headers["Authorization"]) == ("model.test", "Bearer key")
    assert headers["Proxy-Authorization"] == f"Basic {base64.b64encode(b'me:p@ss').decode()}"
    assert read_arrivals(witness.log)[0].reply.text == REFUSAL


def test_a_run_goes_through_the_same_proxy(export, model):
    export(ALL_PROXY=model.url)
    target = {"api": "openai", "url": "http://model.test/v1", "model": "candidate", "direct": True}
    assert run_live(target).outcome == "admit"
    assert {headers["Host"] for headers in model.headers} == {"model.test"}
