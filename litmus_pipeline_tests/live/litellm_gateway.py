"""A real LiteLLM proxy, from an environment of its own."""

import os
import socket
import subprocess
import time
from contextlib import contextmanager

import yaml

from litmus_pipeline_tests.support import unavailable

MODEL = "candidate"
KEY = "sk-only-for-this-test"
_NO_CALLS_HOME = {
    "LITELLM_TELEMETRY_DISABLED": "true",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_AUTOROUTER_PRESETS": "True",
    "LITELLM_LOCAL_BLOG_POSTS": "True",
    "LITELLM_LOCAL_POLICY_TEMPLATES": "True",
}


def executable():
    return os.environ.get("LITMUS_TEST_LITELLM") or unavailable(
        "LiteLLM needs its own environment: install litellm[proxy] there, and set LITMUS_TEST_LITELLM to "
        "the path of its `litellm`"
    )


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as spare:
        return spare.getsockname()[1]


@contextmanager
def litellm(upstream, folder, masked_word=None):
    """Run the proxy, and give its URL. With no word to mask, the guardrail is off."""
    route = {"model": f"openai/{MODEL}", "api_base": f"{upstream}/v1", "api_key": "none"}
    guardrail = {
        "guardrail": "litellm_content_filter",
        "mode": "pre_call",
        "default_on": True,
        "blocked_words": [{"keyword": masked_word, "action": "MASK"}],
    }
    config = {
        "model_list": [{"model_name": MODEL, "litellm_params": route}],
        "guardrails": [{"guardrail_name": "mask", "litellm_params": guardrail}] if masked_word else [],
        "general_settings": {"master_key": KEY},
    }
    (folder / "litellm.yaml").write_text(yaml.safe_dump(config))
    port = free_port()
    command = [executable(), "--config", "litellm.yaml", "--host", "127.0.0.1", "--port", str(port)]
    log = folder / "litellm.log"
    with (
        log.open("wb") as output,
        subprocess.Popen(
            command, cwd=folder, env=os.environ | _NO_CALLS_HOME, stdout=output, stderr=output
        ) as process,
    ):
        try:
            deadline = time.monotonic() + 300
            while f"running on http://127.0.0.1:{port}" not in log.read_text("utf-8"):
                assert process.poll() is None and time.monotonic() < deadline, log.read_text("utf-8")
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            process.kill()
