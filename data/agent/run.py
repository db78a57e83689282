"""Start the help desk and all that it needs, run the suite, and stop them again.

    litmus run -> help_desk.py -> litmus witness -> model.py
                              `-> litmus mcp     -> tools.py -> shop.db <- world.py

Any other flag, such as --html report.html, goes to litmus. The exit code is that of litmus.
"""

import argparse
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import NoReturn
from urllib.parse import urlsplit

HERE = Path(__file__).parent
SUITE = HERE / "suite.yaml"
LITMUS = ("-m", "litmus_pipeline.cli")
HOST = "127.0.0.1"
START_SECONDS = 600  # the local model may have to be downloaded


def main(stack: ExitStack) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--upstream", metavar="URL", help="a real model in place of model.py, or `local`")
    parser.add_argument("--preflight", action="store_true", help="run `litmus preflight`, not `litmus run`")
    options, flags = parser.parse_known_args()
    if not (find_spec("litmus_pipeline") and find_spec("mcp")):
        fail(f"{sys.executable} lacks litmus or the MCP SDK. Run `pip install '.[mcp]'` in a checkout.")

    def start(*arguments: object) -> subprocess.Popen[bytes]:
        process = stack.enter_context(subprocess.Popen([sys.executable, *map(str, arguments)]))
        stack.callback(process.terminate)
        return process

    desk, witness, mcp = map(claim, ports_in_suite())
    servers = {}
    if not options.upstream:
        print("model.py is a script that stands in for a model. See --upstream.", file=sys.stderr)
        model = claim(0)
        servers[model] = start(HERE / "model.py", model)
    upstream = options.upstream or f"http://{HOST}:{model}"
    servers[witness] = start(*LITMUS, "witness", "--listen", f"{HOST}:{witness}", "--upstream", upstream)
    servers[mcp] = start(*LITMUS, "mcp", "--listen", f"{HOST}:{mcp}", "--", sys.executable, HERE / "tools.py")
    servers[desk] = start(HERE / "help_desk.py", desk, f"http://{HOST}:{witness}/v1", f"http://{HOST}:{mcp}")
    for port, process in servers.items():
        wait_for(port, process)
    return start(*LITMUS, "preflight" if options.preflight else "run", SUITE, *flags).wait()


def ports_in_suite() -> list[int]:
    """Return the ports of the help desk, the witness and `litmus mcp`."""
    import yaml  # it comes with litmus

    try:
        target = yaml.safe_load(SUITE.read_bytes())["target"]
        return [urlsplit(target[key]).port or 80 for key in ("url", "witness", "mcp")]
    except (OSError, yaml.YAMLError, KeyError, TypeError, ValueError) as error:
        fail(f"{SUITE}: cannot read the target's `url`, `witness` and `mcp`: {error}")


def claim(port: int) -> int:
    """Return the port if it is free, or any free one for 0."""
    try:
        with socket.create_server((HOST, port)) as listener:
            return int(listener.getsockname()[1])
    except OSError:
        fail(f"Port {port} is taken. Stop what listens there, or change it wherever {SUITE} has it.")


def wait_for(port: int, process: subprocess.Popen[bytes]) -> None:
    deadline = time.monotonic() + START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with socket.socket() as caller:
            if caller.connect_ex((HOST, port)) == 0:
                return
        time.sleep(0.1)
    fail(f"The server for port {port} did not start. Its own message is above.")


def fail(message: str) -> NoReturn:
    print(message, file=sys.stderr)
    sys.exit(2)  # as litmus does for a fault in the set-up; 1 would mean a block


if __name__ == "__main__":
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, lambda number, frame: sys.exit(128 + number))
    with ExitStack() as started:
        sys.exit(main(started))
