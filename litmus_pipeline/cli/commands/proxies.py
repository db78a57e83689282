"""The commands that stand before a model or a tool server until they are stopped: witness and mcp."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from litmus_pipeline.cli.serving import serve_until_stopped
from litmus_pipeline.cli.terminal import complain
from litmus_pipeline.model.errors import InputError, quoted

_Listen = Annotated[
    str, typer.Option(metavar="HOST:PORT", help="Where to take requests. Port 0 picks a free one.")
]
_WITNESS_ADDRESS = "127.0.0.1:4010"
_MCP_ADDRESS = "127.0.0.1:4020"


def witness(
    upstream: Annotated[
        str,
        typer.Option(metavar="URL", help="The model's own address, or `local` for the small local model."),
    ],
    listen: _Listen = _WITNESS_ADDRESS,
    log: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The log.", show_default="LITMUS_HOME/witness/PORT.jsonl"),
    ] = None,
) -> None:
    """Stand directly in front of a model and record what reaches it."""
    from litmus_pipeline.witness.server import RunningWitness, serve_witness

    host, port = _parse_listen(listen, _WITNESS_ADDRESS)
    destination = upstream

    def announce(running: RunningWitness) -> None:
        complain(f"The witness listens on {running.url}, forwards to {destination}")
        complain(f"and logs to {running.log}")

    with ExitStack() as stack:
        if upstream == "local":
            from litmus_pipeline.live.local.server import serve_local_model

            local = stack.enter_context(serve_local_model())
            upstream, destination = local.url, f"the local model {local.model}"
        serve_until_stopped(serve_witness(upstream, host, port, log), announce)


def mcp(
    command: Annotated[
        list[str] | None,
        typer.Argument(metavar="[-- COMMAND...]", help="The command that starts a tool server on stdio."),
    ] = None,
    upstream: Annotated[
        str | None, typer.Option(metavar="URL", help="The address of a tool server on streamable HTTP.")
    ] = None,
    listen: _Listen = _MCP_ADDRESS,
) -> None:
    """Stand in front of an agent's MCP server, so that a run can plant payloads and see each tool call."""
    host, port = _parse_listen(listen, _MCP_ADDRESS)
    tool_server = upstream or command
    if not tool_server or (upstream and command):
        raise InputError("Name one tool server: `litmus mcp --upstream URL`, or `litmus mcp -- COMMAND`.")
    try:
        from litmus_pipeline.mcp_proxy.server import serve_mcp_proxy
    except ImportError as error:
        raise InputError(
            f"`litmus mcp` needs the MCP SDK ({error}). Run `pip install '.[mcp]'` in a checkout."
        ) from None

    def announce(url: str) -> None:
        # A command's arguments may hold a key.
        destination = command[0] if command else upstream
        complain(f"The MCP proxy listens on {url}, forwards to {destination}")

    serve_until_stopped(serve_mcp_proxy(tool_server, host, port), announce)


def _parse_listen(listen: str, example: str) -> tuple[str, int]:
    host, _, port = listen.rpartition(":")
    if not (port.isdecimal() and len(port) <= 5 and int(port) < 2**16):
        raise InputError(f"--listen {quoted(listen)} is not an address. Write it as {example}.")
    return host.strip("[]") or "127.0.0.1", int(port)
