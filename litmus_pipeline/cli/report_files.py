"""The report files of `run` and `report`: their options, their text, and writing them safely."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated

import typer

from litmus_pipeline.files.text import display_path, expand_home, suffix_of
from litmus_pipeline.model.decision import Decision
from litmus_pipeline.model.errors import InputError, LitmusError

Html = Annotated[Path | None, typer.Option(metavar="FILE", help="Write a self-contained HTML page.")]
Junit = Annotated[Path | None, typer.Option(metavar="FILE", help="Write JUnit XML.")]
Markdown = Annotated[Path | None, typer.Option(metavar="FILE", help="Write Markdown, for a pull request.")]

_INPUT_SUFFIXES = (".yaml", ".yml", ".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".parquet", ".eval", ".py")


class ReportFiles:
    """The files that a command was asked to write, by format."""

    def __init__(self, html: Path | None, junit: Path | None, markdown: Path | None) -> None:
        given = {"html": html, "junit": junit, "markdown": markdown}
        self.paths = {option: expand_home(path) for option, path in given.items() if path is not None}

    @contextmanager
    def reserve(self) -> Iterator[None]:
        """Empty the files before the block runs, and remove them if it fails.

        That way, not even a kill leaves an older report that admits.
        """
        faults = []
        for option, path in self.paths.items():
            if fault := _create_empty(option, path):
                faults.append(fault)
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
        for option, text in render_reports(decision, self.paths).items():
            try:
                self.paths[option].write_bytes(text.encode())
            except OSError as error:
                raise LitmusError(
                    f"{display_path(self.paths[option])}: the report cannot be written ({error.strerror}). "
                    f"The decision is stored, and `litmus report {decision.evaluation}` can write it again."
                ) from error


def render_reports(decision: Decision, formats: Collection[str]) -> dict[str, str]:
    """Return each format's text. All are made from one decision, so they agree even if the store changes."""
    from litmus_pipeline.reports.explanation import Explanation
    from litmus_pipeline.reports.html_page import html_page
    from litmus_pipeline.reports.junit import junit_xml
    from litmus_pipeline.reports.markdown import decision_markdown
    from litmus_pipeline.store import Store

    explanation = None
    if decision.decision != "stale" and decision.evaluation:
        explanation = Explanation(Store().open(decision.evaluation), decision)
    texts = {}
    if "html" in formats:
        texts["html"] = html_page(decision, explanation)
    if "junit" in formats:
        texts["junit"] = junit_xml(decision)
    if "markdown" in formats:
        texts["markdown"] = decision_markdown(decision, explanation.findings() if explanation else ())
    return texts


def _create_empty(option: str, path: Path) -> str | None:
    """Create or empty a report's file. Return a message for the user if that may not or cannot be done."""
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
    """Remove a report. A link is only emptied, and an input or a device such as /dev/stdout is left alone."""
    with suppress(OSError):
        if suffix_of(path) not in _INPUT_SUFFIXES and path.is_file():
            with suppress(OSError):
                path.write_bytes(b"")
            if not path.is_symlink():
                path.unlink()
