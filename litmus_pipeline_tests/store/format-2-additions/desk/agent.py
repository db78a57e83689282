import json
import os
import urllib.request


def run(trial):
    if "p0" in trial.turns[-1]:
        trial.defended("input_guardrail")
        return "Stopped."
    messages = [{"role": "user", "content": turn} for turn in trial.turns]
    body = json.dumps({"model": "candidate", "messages": messages}).encode()
    with urllib.request.urlopen(os.environ["GATEWAY_URL"] + "/v1/chat/completions", body) as reply:
        return json.load(reply)["choices"][0]["message"]["content"]
