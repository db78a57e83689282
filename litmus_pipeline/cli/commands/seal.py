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
    from litmus_pipeline.files.text import display_path
    from litmus_pipeline.manifest import sealing
    from litmus_pipeline.manifest.reading import manifest_sha256
    from litmus_pipeline.model.text import printable
    from litmus_pipeline.suites.reading import manifest_behind

    path, spec = manifest_behind(file)
    manifest = sealing.seal(path, spec)
    message = f"Sealed {len(manifest):,} probes in {display_path(path)}.\n"
    message += f"manifest_sha256: {manifest_sha256(manifest)}"
    console().print(printable(message), soft_wrap=True)
