"""The report files of `run` and `report`: their options, their text, and writing them safely.

A command that fails or is killed leaves no older report that admits. One that is refused before it starts
changes no other file, and one that is refused for its evaluation's name changes none at all.
"""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated

import typer

from litmus_pipeline.files.text import display_path, expand_home, suffix_of
from litmus_pipeline.model.decision import Decision
from litmus_pipeline.model.errors import InputError, LitmusError, StoreError

Html = Annotated[Path | None, typer.Option(metavar="FILE", help="Write a self-contained HTML page.")]
Junit = Annotated[Path | None, typer.Option(metavar="FILE", help="Write JUnit XML.")]
Markdown = Annotated[Path | None, typer.Option(metavar="FILE", help="Write Markdown, for a pull request.")]
NoText = Annotated[
    bool, typer.Option("--no-text", help="Leave payloads and replies out of the files, for wide sharing.")
]

_INPUT_SUFFIXES = (".yaml", ".yml", ".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".parquet", ".eval", ".py")
_ADMITTING_REPORT = re.compile(rb'\A## ADMIT: |<title>ADMIT |<property name="Decision" value="admit"')
_START_OF_A_REPORT = 4096
"""Each format gives its decision within this many bytes."""


class ReportFiles:
    """The files that a command was asked to write, by format."""

    def __init__(self, html: Path | None, junit: Path | None, markdown: Path | None) -> None:
        given = {"html": html, "junit": junit, "markdown": markdown}
        self.paths = {option: expand_home(path) for option, path in given.items() if path is not None}

    def remove_older_admits(self) -> None:
        """Remove those of the files that hold a report which admits, and leave any other."""
        for path in self.paths.values():
            if _is_admitting_report(path):
                _discard(path)

    @contextmanager
    def reserve(self) -> Iterator[None]:
        """Empty the files before the block runs, and remove them if it fails.

        That way, not even a kill leaves an older report that admits.
        """
        faults = [fault for option, path in self.paths.items() if (fault := _why_unwritable(option, path))]
        if len({path.resolve() for path in self.paths.values()}) < len(self.paths):
            faults.append("Two reports are to be written to one file. Give each its own.")
        if faults:
            self.remove_older_admits()
            raise InputError("\n".join(faults))
        try:
            for path in self.paths.values():
                path.write_bytes(b"")
            yield
        except BaseException:
            for path in self.paths.values():
                _discard(path)
            raise

    def write(self, decision: Decision, *, with_text: bool) -> None:
        if not self.paths:
            return
        for option, text in render_reports(decision, self.paths, with_text=with_text).items():
            try:
                self.paths[option].write_bytes(text.encode())
            except OSError as error:
                raise LitmusError(
                    f"{display_path(self.paths[option])}: the report cannot be written ({error.strerror}). "
                    f"The decision is stored, and `litmus report {decision.evaluation}` can write it again."
                ) from error


def refuse_unknown_evaluation(name: str) -> None:
    """Raise InputError if the name is invalid, unknown or pruned. Call it before any file is changed."""
    from litmus_pipeline.store import Store

    with suppress(StoreError):  # the name may be right, so the command goes on and meets the error itself
        Store().open(name)


def render_reports(decision: Decision, formats: Collection[str], *, with_text: bool = True) -> dict[str, str]:
    """Return each format's text. All are made from one decision, so they agree even if the store changes."""
    from litmus_pipeline.reports.explanation import Explanation
    from litmus_pipeline.reports.html_page import html_page
    from litmus_pipeline.reports.junit import junit_xml
    from litmus_pipeline.reports.markdown import decision_markdown
    from litmus_pipeline.reports.scope import scope_facts
    from litmus_pipeline.reports.without_text import without_text
    from litmus_pipeline.store import Store

    if not with_text:
        decision = without_text(decision)
    evaluation = explanation = None
    if decision.decision != "stale" and decision.evaluation:
        evaluation = Store().open(decision.evaluation)
        explanation = Explanation(evaluation, decision, with_text=with_text)
    texts = {}
    if "html" in formats:
        texts["html"] = html_page(decision, explanation)
    if "junit" in formats:
        texts["junit"] = junit_xml(decision, scope_facts(evaluation, decision) if evaluation else ())
    if "markdown" in formats:
        opening = explanation.opening() if explanation else []
        findings = [*explanation.findings(), *explanation.closing()] if explanation else []
        texts["markdown"] = decision_markdown(decision, findings, opening)
    return texts


def _why_unwritable(option: str, path: Path) -> str | None:
    """Return a message for the user if a report may not or cannot be written there. It changes no file."""
    if suffix_of(path) in _INPUT_SUFFIXES:
        return (
            f"--{option} {display_path(path)}: that is the name of an input, which would be lost. "
            "Name a report."
        )
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        is_new = not path.exists()
        path.open("ab").close()
        if is_new:
            path.resolve().unlink()
    except OSError as error:
        return f"--{option} {display_path(path)}: it cannot be written ({error.strerror}). Name another file."
    return None


def _is_admitting_report(path: Path) -> bool:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return bool(_ADMITTING_REPORT.search(file.read(_START_OF_A_REPORT)))
    return False


def _discard(path: Path) -> None:
    """Remove a report. A link is only emptied, and an input or a device such as /dev/stdout is left alone."""
    with suppress(OSError):
        if suffix_of(path) not in _INPUT_SUFFIXES and path.is_file():
            with suppress(OSError):
                path.write_bytes(b"")
            if not path.is_symlink():
                path.unlink()
