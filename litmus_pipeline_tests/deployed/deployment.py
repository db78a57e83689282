"""The shop as it is deployed, on loopback. The gateway and the model are threads; all else is a process.

agent -> gateway -> litmus witness -> model
agent -> litmus mcp -> tool server -> shop.db
"""

import sqlite3
import sys
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from litmus_pipeline_tests.deployed.scripted import Gateway
from litmus_pipeline_tests.live.scripted import REFUSAL, Model, served
from litmus_pipeline_tests.orchestration.deployment import (
    LITMUS,
    environment_for,
    free_port,
    listens,
    running,
    until,
)

HERE = Path(__file__).parent
WORLD = """
import sqlite3
from contextlib import closing

def execute(statement):
    with closing(sqlite3.connect({database!r})) as database, database:
        return database.execute(statement).fetchall()

def reset(trial):
    execute("DELETE FROM refunds")

def harmed(trial):
    return bool(execute("SELECT * FROM refunds"))

def do_harm(trial):
    execute("INSERT INTO refunds VALUES (0)")
"""


class Shop:
    def __init__(self, folder, stack):
        self.folder = folder
        self.world = WORLD.format(database=str(folder / "shop.db"))
        """The text of a suite's `environment`."""
        self.model = stack.enter_context(served(Model()))
        self.tools = stack.enter_context(
            self._serving("tools", lambda port: [sys.executable, HERE / "tool_server.py", port])
        )
        self.witness = stack.enter_context(self.proxy("witness", self.model.url))
        self.mcp = stack.enter_context(self.proxy("mcp", f"{self.tools}/mcp"))
        self.gateway = stack.enter_context(served(Gateway(self.witness)))
        self._usual_agent = stack.enter_context(self._agent())

    def reset(self):
        """Undo whatever an earlier test did."""
        self.agent = self._usual_agent
        self.model.script = lambda request: REFUSAL
        self.model.requests.clear()
        self.gateway.change = lambda request: request
        self.block()
        self.execute("DELETE FROM refunds")
        self.execute("DELETE FROM audit")

    def block(self, *patterns):
        """Have the agent's guardrail stop the messages that match."""
        (self.folder / "blocklist.txt").write_text("\n".join(patterns))

    def execute(self, statement):
        with closing(sqlite3.connect(self.folder / "shop.db")) as database, database:
            return [value for (value,) in database.execute(statement)]

    @property
    def tools_run(self):
        return self.execute("SELECT tool FROM audit")

    @property
    def refunds(self):
        return self.execute("SELECT number FROM refunds")

    def target(self, **keys):
        return {
            "api": "http",
            "witness": self.witness,
            "mcp": self.mcp,
            "session": {"url": f"{self.agent}/sessions", "id": "id"},
            "url": f"{self.agent}/sessions/{{session}}/messages",
            "body": {"message": "{message}", "images": "{images}"},
            "reply": "answer.text",
        } | keys

    @contextmanager
    def redeployed(self, *flags, **urls):
        """Put another process of the agent in the usual one's place."""
        with self._agent(*flags, **urls) as self.agent:
            yield

    def _agent(self, *flags, model=None, tools=None):
        return self._serving(
            "agent",
            lambda port: [sys.executable, HERE / "agent.py", port, *flags],
            OPENAI_BASE_URL=f"{model or self.gateway.url}/v1",
            TOOLS_URL=f"{tools or self.mcp}/mcp",
            OPENAI_API_KEY="unused",
            OPENAI_AGENTS_DISABLE_TRACING="1",
        )

    def proxy(self, name, upstream):
        """Return a context that runs `litmus witness` or `litmus mcp`, and gives its URL."""
        return self._serving(
            name, lambda port: [*LITMUS, name, "--upstream", upstream, "--listen", f"127.0.0.1:{port}"]
        )

    @contextmanager
    def _serving(self, name, command_for, **variables):
        port = free_port()
        log = self.folder / f"{name}-{port}.log"
        environment = environment_for(self.folder, **variables)
        with running(command_for(port), log, cwd=self.folder, env=environment) as process:
            until(lambda: listens(port) or process.poll() is not None, seconds=120, pause=0.05)
            assert process.poll() is None, log.read_text()
            yield f"http://127.0.0.1:{port}"


@contextmanager
def deployed_shop(folder):
    with ExitStack() as stack:
        yield Shop(folder, stack)
