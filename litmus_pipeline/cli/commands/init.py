from pathlib import Path
from typing import Annotated

import typer

from litmus_pipeline.cli.terminal import console
from litmus_pipeline.model import places
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.files import shown
from litmus_pipeline.model.text import printable


def init(
    folder: Annotated[Path, typer.Argument(metavar="[FOLDER]", help="Where to write.")] = Path(),
) -> None:
    """Write a starter suite, with probes and synthetic trials, that runs offline."""
    files = sorted((places.bundled_data() / "starter").iterdir())
    if taken := [shown(folder / file.name) for file in files if (folder / file.name).exists()]:
        raise InputError(f"{', '.join(taken)}: already there, so nothing was written. Name another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    for file in files:
        (folder / file.name).write_bytes(file.read_bytes())
    message = (
        f"Wrote {', '.join(shown(folder / file.name) for file in files)}.\n"
        "The trials are synthetic: no model was run. Replace them with your own.\n"
        f"Next: litmus run {shown(folder / 'suite.yaml')}"
    )
    console().print(printable(message), soft_wrap=True)
