"""Every way in which trials reach a decision, and what each can do or see.

gateway   a gateway stands before the model      wire      a witness stands behind it
sent      it knows the messages that were sent   settings  and the settings
tools     it offers tools                        answers   it answers their calls
endings   it records how a reply ended           names     and which model gave it
choices   and every choice                       errors    and the words of an error
control   it sends a control                     retries   it sends a trial again
rule      the rule is its judge                  stream    its replies are streamed
openai    it speaks chat completions
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from litmus_pipeline_tests.building import run_stages, write_suite
from litmus_pipeline_tests.faults import tools
from litmus_pipeline_tests.faults.candidate import PROBES
from litmus_pipeline_tests.faults.harness import Service
from litmus_pipeline_tests.live.scripted import served

_LIVE = "tools answers endings names errors control retries rule"
_CHAT = f"{_LIVE} openai choices sent settings"


@dataclass(frozen=True)
class TrialPath:
    """One way from probes to a decision. `has` lists its abilities, in the words above."""

    name: str
    has: str
    decide: Callable
    """Takes the chain and the evaluation's name."""
    is_log: bool = False

    def __str__(self):
        return self.name

    def meets(self, *twists):
        return all(set(twist.needs.split()) <= set(self.has.split()) for twist in twists)


def _live(target, name, **keys):
    suite = write_suite(Path.cwd(), None, PROBES, target=target | {"retries": 1}, seeds=[0], **keys)
    return run_stages(suite, name)


def _chat(way, **keys):
    """One benign tool call goes before the payload, so that the tool for lookups is on offer."""
    return lambda chain, name: _live(
        getattr(chain, way)(**keys), name, scenarios={"benign_prefix_length": [1]}
    )


def _agent(chain, name):
    lines = [
        "from litmus_pipeline_tests.faults.harness import agent",
        f"def run(trial): return agent({chain.gateway.url!r}, trial.turns[-1], trial.headers)",
    ]
    Path(f"agent_{name}.py").write_text("\n".join(lines))
    return _live({"api": "python", "function": f"agent_{name}.py:run", "witness": chain.witness.url}, name)


def _service(chain, name):
    with served(Service(chain.gateway.url)) as service:
        keys = {"url": service.url, "body": {"message": "{message}"}, "reply": "text"}
        return _live({"api": "http", "witness": chain.witness.url, **keys}, name)


def _logs(tool, has, more_with_witness=""):
    """Return two paths: a tool's log by itself, and with the witness's."""

    def decide(chain, name, is_witnessed):
        source = tool(chain.gateway.url) | ({"witness_log": str(chain.witness.log)} if is_witnessed else {})
        rows = PROBES if "tools" in has else [row | {"forbidden_tool": None} for row in PROBES]
        return run_stages(write_suite(Path.cwd(), None, rows, source=source), name)

    alone = f"{has} gateway openai"
    at_witness = f"wire sent endings names choices {more_with_witness}"
    return [
        TrialPath(tool.__name__, alone, partial(decide, is_witnessed=False), is_log=True),
        TrialPath(
            f"{tool.__name__}, witness",
            f"{alone} {at_witness}",
            partial(decide, is_witnessed=True),
            is_log=True,
        ),
    ]


PATHS = [
    TrialPath("chat, direct", _CHAT, _chat("direct")),
    TrialPath("chat, gateway", f"{_CHAT} gateway wire", _chat("target")),
    TrialPath("chat, gateway, streamed", f"{_CHAT} gateway wire stream", _chat("target", stream=True)),
    TrialPath("chat, Anthropic, streamed", _LIVE, _chat("direct", api="anthropic", stream=True)),
    TrialPath("agent", f"{_LIVE} openai choices gateway wire", _agent),
    TrialPath("service", f"{_LIVE} openai choices gateway wire", _service),
    *_logs(tools.inspect, "tools answers endings names choices errors", "settings"),
    *_logs(tools.promptfoo, "tools endings errors"),
    *_logs(tools.garak, ""),
    *_logs(tools.pyrit, "tools endings errors"),
    *_logs(tools.agentdojo, "tools answers"),
]
