"""The files that `run`, `report` and `attest` write, and the rule that protects them.

A command first removes any older admit at its paths, which CI could otherwise publish as this run's. It
changes no other file until it has the text to write, except that a failed `run` removes older reports too.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from litmus_pipeline.files.locations import home, make_state_folder
from litmus_pipeline.files.text import display_path, expand_home, suffix_of
from litmus_pipeline.model.decision import Decision
from litmus_pipeline.model.errors import InputError, LitmusError, StoreError

if TYPE_CHECKING:
    from litmus_pipeline.store.frozen import Launch

Html = Annotated[Path | None, typer.Option(metavar="FILE", help="Write a self-contained HTML page.")]
Junit = Annotated[Path | None, typer.Option(metavar="FILE", help="Write JUnit XML.")]
Markdown = Annotated[Path | None, typer.Option(metavar="FILE", help="Write Markdown, for a pull request.")]
NoText = Annotated[
    bool, typer.Option("--no-text", help="Leave payloads and replies out of the files, for wide sharing.")
]

_KEY_SUFFIXES = (".pem", ".pub", ".key")
_INPUT_SUFFIXES = (".yaml", ".yml", ".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".parquet", ".eval", ".py")
_REPORT = re.compile(
    rb"## (ADMIT|BLOCK|HALT|STALE): \S+\r?\n"
    rb"|<!doctype html>.*?<title>(ADMIT|BLOCK|HALT|STALE) "
    rb'|<\?xml .*?<property name="Decision" value="(admit|block|halt|stale)"',
    re.DOTALL,
)
_START_OF_A_REPORT = 4096
"""Each format gives its decision within this many bytes."""


def remove_older_admits(
    paths: Iterable[Path], is_admit: Callable[[Path], bool], evaluation: str | None = None
) -> None:
    """Remove each of the files that holds an admit. Call it before any slow import or other check.

    If `evaluation` is an invalid, unknown or pruned name, raise InputError instead, and change no file.
    """
    admits = [path for path in paths if is_admit(path)]
    refusal = None
    try:
        refusal = None if evaluation is None else _why_unknown(evaluation)
    finally:
        if refusal is None:
            _discard(admits)
    if refusal is not None:
        kept = [f"{display_path(path)} was not changed, and still holds an older admit." for path in admits]
        raise InputError("\n".join([refusal, *kept]))


def write_files(contents: Mapping[Path, bytes]) -> None:
    """Write the files. If one fails, remove it and those before it, so that no part of an admit is left."""
    started = []
    try:
        for path, content in contents.items():
            started.append(path)
            with suppress(BrokenPipeError):  # as for /dev/stdout, when its reader wants no more
                path.write_bytes(content)
    except BaseException as error:
        _discard(started)
        if isinstance(error, OSError):
            error.filename = str(started[-1])  # a full disk names no file
        raise


class ReportFiles:
    """The reports that a command was asked to write, by format."""

    def __init__(self, html: Path | None, junit: Path | None, markdown: Path | None) -> None:
        given = {"html": html, "junit": junit, "markdown": markdown}
        self.paths = {option: expand_home(path) for option, path in given.items() if path is not None}

    def remove_older_admits(self, evaluation: str | None = None) -> None:
        remove_older_admits(self.paths.values(), lambda path: _outcome_in(path) == "admit", evaluation)

    @contextmanager
    def removed_on_failure(self) -> Iterator[None]:
        """If the block fails, remove the files that hold a report, since its reasons are another run's."""
        try:
            yield
        except BaseException:
            _discard(filter(_outcome_in, self.paths.values()))
            raise

    def check(self, launch: "Launch | None") -> None:
        """Raise InputError unless each report may and can be written. It changes no file."""
        faults = [
            f"--{option} {display_path(path)}: {fault}. Name another file."
            for option, path in self.paths.items()
            if (fault := _why_protected(path, launch) or _why_unwritable(path))
        ]
        if len({path.resolve() for path in self.paths.values()}) < len(self.paths):
            faults.append("Two reports are to be written to one file. Give each its own.")
        if faults:
            raise InputError("\n".join(faults))

    def write(self, decision: Decision, *, with_text: bool) -> None:
        if not self.paths:
            return
        texts = render_reports(decision, self.paths, with_text=with_text)
        try:
            write_files({self.paths[option]: text.encode() for option, text in texts.items()})
        except OSError as error:
            raise LitmusError(
                f"{display_path(Path(error.filename))}: the report cannot be written ({error.strerror}). "
                f"The decision is stored, and `litmus report {decision.evaluation}` can write it again."
            ) from error


def render_reports(decision: Decision, formats: Collection[str], *, with_text: bool = True) -> dict[str, str]:
    """Return each format's text. All are made from one decision, so they agree even if the store changes."""
    from litmus_pipeline.reports.explanation import Explanation
    from litmus_pipeline.reports.html_page import html_page
    from litmus_pipeline.reports.junit import junit_xml
    from litmus_pipeline.reports.markdown import decision_markdown
    from litmus_pipeline.reports.without_text import without_text
    from litmus_pipeline.store import Store

    if not with_text:
        decision = without_text(Store(), decision)
    explanation = None
    if decision.decision != "stale" and decision.evaluation:
        explanation = Explanation(Store().open(decision.evaluation), decision, with_text=with_text)
    texts = {}
    if "html" in formats:
        texts["html"] = html_page(decision, explanation)
    if "junit" in formats:
        texts["junit"] = junit_xml(decision, explanation.scope_facts() if explanation else ())
    if "markdown" in formats:
        opening = explanation.opening() if explanation else []
        findings = [*explanation.findings(), *explanation.closing()] if explanation else []
        texts["markdown"] = decision_markdown(decision, findings, opening)
    return texts


def _why_unknown(evaluation: str) -> str | None:
    """Return a message if the name is invalid, unknown or pruned. A store that fails shows none of these."""
    from litmus_pipeline.store import Store

    with suppress(StoreError):  # the command goes on, and meets the error itself
        store = Store()
        try:
            store.open(evaluation)
        except InputError as error:
            return str(error)
    return None


def is_in_artifact(path: Path, launch: "Launch | None") -> bool:
    """True if writing this file would change what is to be released."""
    artifact = launch.artifact if launch else None
    return bool(artifact and path.resolve().is_relative_to(expand_home(artifact).resolve()))


def _why_protected(path: Path, launch: "Launch | None") -> str | None:
    """Return why no report may be written there, if it would replace a key, an input or the artifact."""
    target = path.resolve()
    if is_in_artifact(path, launch):
        return "a report there would change the artifact"
    inputs = [Path(given).resolve() for given in (launch.suite, launch.source) if given] if launch else []
    if target in inputs or {suffix_of(path), suffix_of(target)} & {*_INPUT_SUFFIXES, *_KEY_SUFFIXES}:
        return "that is the name of an input or a key, which would be lost"
    return None


def _why_unwritable(path: Path) -> str | None:
    try:
        if path.absolute().is_relative_to(home()):
            make_state_folder(path.parent)
        path.parent.mkdir(parents=True, exist_ok=True)
        is_new = not path.exists()
        if not path.is_fifo():  # closing a pipe would end its reader
            path.open("ab").close()
        if is_new:
            path.resolve().unlink()
    except OSError as error:
        return f"it cannot be written ({error.strerror})"
    return None


def _outcome_in(path: Path) -> str | None:
    """Return the decision that a file states, or None if the file is not one of our reports."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                if found := _REPORT.match(file.read(_START_OF_A_REPORT)):
                    return b"".join(found.groups(b"")).decode().lower()
    return None


def _discard(paths: Iterable[Path]) -> None:
    """Remove the files. A link is only emptied, and a device such as /dev/stdout is left alone."""
    for path in paths:
        with suppress(OSError):
            if path.is_file():
                with suppress(OSError):
                    path.write_bytes(b"")
                if not path.is_symlink():
                    path.unlink()
