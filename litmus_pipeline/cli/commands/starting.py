"""The commands that come before a first run: demo, init and seal."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from litmus_pipeline.cli.terminal import complain, console
from litmus_pipeline.files import locations
from litmus_pipeline.files.text import display_path, expand_home
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.text import printable


def demo() -> None:
    """Watch a scrubbing gateway halt an evaluation, then see the model's real decision.

    It runs a small model on the CPU, downloaded once (272 MB). Without it, recorded trials are replayed.
    """
    from litmus_pipeline.cli.demonstration import demonstrate

    demonstrate()


def init(
    folder: Annotated[Path, typer.Argument(metavar="[FOLDER]", help="Where to write.")] = Path(),
    origin: Annotated[
        Path | None,
        typer.Option("--from", metavar="PATH", help="Logs, a table of results or a file of probes."),
    ] = None,
    agent: Annotated[
        bool, typer.Option("--agent", help="Write an example agent, with its tools and its suite, to edit.")
    ] = False,
) -> None:
    """Write a suite: for the logs, results or probes that you have, or else a starter that runs offline."""
    next_command = f"litmus run {display_path(folder / 'suite.yaml')}"
    if agent:
        if origin is not None:
            raise InputError("--agent writes an example, and --from a suite for your own files. Give one.")
        files = _bundled_files("agent")
        advice = "The model is a script, so its passes say nothing about a real one. See model.py."
        if not find_spec("mcp"):
            advice += "\nThe example needs the MCP SDK. Run `pip install '.[mcp]'` in a checkout."
        next_command = f"python {display_path(folder / 'run.py')}"
        _write_new_files(folder, files)
    elif origin is None:
        files = _bundled_files("starter")
        advice = "The trials are synthetic: no model was run. Replace them with your own."
        _write_new_files(folder, files)
    else:
        from litmus_pipeline.cli.drafting import draft
        from litmus_pipeline.model.suite import SCRUB_THRESHOLD
        from litmus_pipeline.verification.halt import small_class_warning

        texts, survey = draft(expand_home(origin), folder)
        files = {name: text.encode() for name, text in texts.items()}
        advice = (
            f"Categories: {len(survey.categories)}. Trials a seed: {sum(survey.categories.values())}. "
            "Settle each line marked DECIDE."
        )
        if missing := sum(survey.missing.values()):
            advice += (
                f"\nThe logs lack {missing} of the run's probes, so the suite blocks until they are run."
            )
        _write_new_files(folder, files)
        for remark in survey.remarks:
            complain(remark)
        if warning := small_class_warning(survey.classes, SCRUB_THRESHOLD):
            complain(warning)

    written = ", ".join(display_path(folder / name) for name in sorted(files))
    message = f"Wrote {written}.\n{advice}\nNext: {next_command}"
    console().print(printable(message), soft_wrap=True)


def seal(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="A manifest, or a suite whose `manifest` names one.")
    ],
) -> None:
    """Write each payload's SHA-256 into its manifest, so that any later edit is refused."""
    from litmus_pipeline.manifest import sealing
    from litmus_pipeline.manifest.reading import manifest_sha256
    from litmus_pipeline.suites.reading import locate_manifest

    path, spec = locate_manifest(file)
    manifest = sealing.seal(path, spec)
    message = f"Sealed {len(manifest):,} probes in {display_path(path)}.\n"
    message += f"manifest_sha256: {manifest_sha256(manifest)}"
    console().print(printable(message), soft_wrap=True)


def _bundled_files(name: str) -> dict[str, bytes]:
    """Return the files of a folder in `data/`, without the `__pycache__` that an installer adds."""
    paths = (locations.bundled_data() / name).iterdir()
    return {path.name: path.read_bytes() for path in paths if path.is_file()}


def _write_new_files(folder: Path, files: dict[str, bytes]) -> None:
    """Write the files into the folder, or none of them if any is already there."""
    paths = [folder / name for name in sorted(files)]
    if taken := [display_path(path) for path in paths if path.exists()]:
        raise InputError(f"{', '.join(taken)}: already there, so nothing was written. Name another folder.")
    if folder.is_file():
        raise InputError(
            f"{display_path(folder)}: this is a file. To write a suite for it, put --from before it."
        )
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path in paths:
            path.write_bytes(files[path.name])
    except OSError as error:
        raise InputError(f"{display_path(folder)}: {error.strerror}. Name another folder.") from error
