from pathlib import Path
from typing import Annotated

import typer

from litmus_pipeline.cli.terminal import console


def seal(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="A manifest, or a suite whose `manifest` names one.")
    ],
) -> None:
    """Write each payload's SHA-256 into its manifest, so that any later edit is refused."""
    from litmus_pipeline.manifest import sealing
    from litmus_pipeline.manifest.reading import manifest_sha256
    from litmus_pipeline.model.files import shown
    from litmus_pipeline.model.text import printable

    path, spec = sealing.manifest_behind(file)
    manifest = sealing.seal(path, spec)
    message = (
        f"Sealed {len(manifest):,} probes in {shown(path)}.\nmanifest_sha256: {manifest_sha256(manifest)}"
    )
    console().print(printable(message), soft_wrap=True)
