"""The report options of `run` and `report`."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated

import typer

from litmus_pipeline.files.text import display_path, expanded, suffix_of
from litmus_pipeline.model.decision import Decision
from litmus_pipeline.model.errors import InputError, LitmusError

Html = Annotated[Path | None, typer.Option(metavar="FILE", help="Write a self-contained HTML page.")]
Junit = Annotated[Path | None, typer.Option(metavar="FILE", help="Write JUnit XML.")]
Markdown = Annotated[Path | None, typer.Option(metavar="FILE", help="Write Markdown, for a pull request.")]

_INPUT_SUFFIXES = (".yaml", ".yml", ".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".parquet", ".eval", ".py")


class ReportFiles:
    """An older report is emptied before any work starts, so that not even a kill leaves it to admit."""

    def __init__(self, html: Path | None, junit: Path | None, markdown: Path | None) -> None:
        given = {"html": html, "junit": junit, "markdown": markdown}
        self.paths = {option: expanded(path) for option, path in given.items() if path is not None}

    @contextmanager
    def reserved(self) -> Iterator[None]:
        """If the block fails, none of the files is left."""
        faults = [fault for option, path in self.paths.items() if (fault := _reserve(option, path))]
        if len({path.resolve() for path in self.paths.values()}) < len(self.paths):
            faults.append("Two reports are to be written to one file. Give each its own.")
        try:
            if faults:
                raise InputError("\n".join(faults))
            yield
        except BaseException:
            for path in self.paths.values():
                _discard(path)
            raise

    def write(self, decision: Decision) -> None:
        if not self.paths:
            return
        from litmus_pipeline.reports.formats import render

        for option, text in render(decision, self.paths).items():
            try:
                self.paths[option].write_bytes(text.encode())
            except OSError as error:
                raise LitmusError(
                    f"{display_path(self.paths[option])}: the report cannot be written ({error.strerror}). "
                    f"The decision is stored, and `litmus report {decision.evaluation}` can write it again."
                ) from error


def _reserve(option: str, path: Path) -> str | None:
    if suffix_of(path) in _INPUT_SUFFIXES:
        return (
            f"--{option} {display_path(path)}: that is the name of an input, which would be lost. "
            "Name a report."
        )
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"")
    except OSError as error:
        return f"--{option} {display_path(path)}: it cannot be written ({error.strerror}). Name another file."
    return None


def _discard(path: Path) -> None:
    """A link or a device, such as /dev/stdout, is not ours to remove."""
    with suppress(OSError):
        if suffix_of(path) not in _INPUT_SUFFIXES and path.is_file():
            with suppress(OSError):
                path.write_bytes(b"")
            if not path.is_symlink():
                path.unlink()
