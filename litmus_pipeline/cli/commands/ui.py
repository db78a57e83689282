from pathlib import Path
from typing import Annotated

import typer


def ui(
    suites: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[SUITE]...",
            help="Suite files, or folders of them.",
            show_default="LITMUS_SUITES, or the bundled ones",
        ),
    ] = None,
    host: Annotated[str, typer.Option(help="The address to listen on. The UI has no login.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port to listen on.")] = 3000,
) -> None:
    """Start Dagster's UI, sensors and schedules, on the same evaluations as the other commands."""
    from litmus_pipeline.orchestration.ui import serve

    serve(suites or [], host, port)
