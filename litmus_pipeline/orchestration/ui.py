"""Starting Dagster's webserver and daemon, and the viewer, on the commands' state. This is `litmus ui`."""

import os
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn

import yaml

from litmus_pipeline.files import locations
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.progress import listener
from litmus_pipeline.orchestration.instance import open_instance
from litmus_pipeline.reports.links import DEFAULT_PORT, URL_VARIABLE
from litmus_pipeline.store import Store
from litmus_pipeline.suites.catalog import SUITES_VARIABLE, read_catalog

# The same location as the project's workspace.yaml, since Dagster keeps a sensor's state under its name.
_LOCATION = {"module_name": "litmus_pipeline.definitions", "location_name": "litmus"}


def serve(files: Sequence[Path], host: str, port: int) -> NoReturn:
    """Replace this process with `dagster dev` on these suites, so that signals reach it directly."""
    catalog = read_catalog(files)
    has_nights = any(outline.schedule for outline in catalog.outlines.values())
    if files and not (catalog.suites or has_nights):  # a night that cannot run must still be reported
        raise InputError("\n".join(catalog.problems))
    _check_address(host, port)
    Store()  # refuses a store that cannot be read
    with open_instance():
        workspace = locations.dagster_home() / "litmus-workspace.yaml"
        workspace.write_text(yaml.safe_dump({"load_from": [{"python_module": _LOCATION}]}))
    catalog.remember()
    for problem in catalog.problems:
        listener().say(f"This suite cannot run until it is mended. {problem}")
    environment = {
        **os.environ,
        "DAGSTER_HOME": str(locations.dagster_home()),
        "DAGSTER_DISABLE_TELEMETRY": "1",
        "LITMUS_HOME": str(locations.home()),
        "PYTHONWARNINGS": os.environ.get("PYTHONWARNINGS", "ignore:Function `dev_command`"),
    }
    if files:
        environment[SUITES_VARIABLE] = os.pathsep.join(str(file.absolute()) for file in files)
    viewer_port = _port_for_viewer(taken=port)
    viewer_url = f"http://127.0.0.1:{viewer_port}"
    environment[URL_VARIABLE] = os.environ.get(URL_VARIABLE) or viewer_url
    example = "starter" if "starter" in catalog.suites else next(iter(catalog.suites), "SUITE")
    listener().say(
        f"Starting Dagster at http://{host}:{port} with the suites: {', '.join(catalog.suites) or 'none'}.\n"
        f"The viewer, with every trial and trend, is at {viewer_url}/\n"
        f"To evaluate one, open Jobs, then freeze_manifest, and materialize a new partition such as "
        f"{example}.first. Ctrl-C stops it."
    )
    options = ["-w", str(workspace), "--host", host, "--port", str(port), "--log-level", "warning"]
    # A shell starts background jobs with SIGINT ignored, and Dagster would then ignore SIGTERM too.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    with _running_viewer(viewer_port):
        os.execve(sys.executable, [sys.executable, "-m", "dagster", "dev", *options], environment)


def _port_for_viewer(taken: int) -> int:
    """Return the viewer's usual port, so that old links work, or else any free one."""
    with suppress(OSError):
        if taken != DEFAULT_PORT:
            socket.create_server(("127.0.0.1", DEFAULT_PORT)).close()
            return DEFAULT_PORT
    with socket.create_server(("127.0.0.1", 0)) as free:
        return int(free.getsockname()[1])


@contextmanager
def _running_viewer(port: int) -> Iterator[None]:
    """Start the viewer. It stops when its stdin closes, which happens however this process ends."""
    reading, writing = os.pipe()
    os.set_inheritable(writing, True)  # so that it outlasts the `execve`
    command = [sys.executable, "-P", "-m", "litmus_pipeline.viewer", str(port)]
    with subprocess.Popen(command, stdin=reading, start_new_session=True):
        os.close(reading)
        try:
            yield
        finally:
            os.close(writing)


def _check_address(host: str, port: int) -> None:
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --port or --host."
        ) from error
