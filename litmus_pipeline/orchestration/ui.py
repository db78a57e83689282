"""Starting Dagster's webserver and daemon on the same state as the commands. This is `litmus ui`."""

import os
import signal
import socket
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

import yaml

from litmus_pipeline.files import locations
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.progress import listener
from litmus_pipeline.orchestration.instance import open_instance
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
    example = "starter" if "starter" in catalog.suites else next(iter(catalog.suites), "SUITE")
    listener().say(
        f"Starting Dagster at http://{host}:{port} with the suites: {', '.join(catalog.suites) or 'none'}.\n"
        f"To evaluate one, open Jobs, then freeze_manifest, and materialize a new partition such as "
        f"{example}.first. Ctrl-C stops it."
    )
    options = ["-w", str(workspace), "--host", host, "--port", str(port), "--log-level", "warning"]
    # A shell starts background jobs with SIGINT ignored, and Dagster would then ignore SIGTERM too.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    os.execve(sys.executable, [sys.executable, "-m", "dagster", "dev", *options], environment)


def _check_address(host: str, port: int) -> None:
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --port or --host."
        ) from error
