"""`litmus witness`."""

from pathlib import Path
from typing import Annotated

import typer

from litmus_pipeline.cli.terminal import complain
from litmus_pipeline.model.errors import InputError, quoted


def witness(
    upstream: Annotated[str, typer.Option(metavar="URL", help="The model's own address.")],
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Where to take requests. Port 0 picks a free one.")
    ] = "127.0.0.1:4010",
    log: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The log.", show_default="LITMUS_HOME/witness/PORT.jsonl"),
    ] = None,
) -> None:
    """Stand directly in front of a model and record what reaches it."""
    import asyncio
    import signal
    from contextlib import suppress

    from litmus_pipeline.witness.server import serve_witness

    host, _, port = listen.rpartition(":")
    if not (port.isdecimal() and len(port) <= 5 and int(port) < 2**16):
        raise InputError(f"--listen {quoted(listen)} is not an address. Write it as 127.0.0.1:4010.")

    async def serve() -> None:
        stop = asyncio.Event()
        with suppress(NotImplementedError):  # Windows
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
        async with serve_witness(upstream, host.strip("[]") or "127.0.0.1", int(port), log) as running:
            complain(f"The witness listens on {running.url}, forwards to {upstream}")
            complain(f"and logs to {running.log}")
            await stop.wait()

    with suppress(KeyboardInterrupt):
        asyncio.run(serve())
