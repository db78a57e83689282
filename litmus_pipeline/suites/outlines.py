"""A suite's name, schedule and webhook, which must be known even while its file does not load.

They then come from a note of the last version that loaded or, failing that, are picked from the file's
text. The note names the webhook's variable, and never holds its URL.
"""

import re
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ConfigDict

from litmus_pipeline.files import locations
from litmus_pipeline.files.text import read_text
from litmus_pipeline.model import limits
from litmus_pipeline.model.errors import InputError, LitmusError
from litmus_pipeline.model.hashing import sha256
from litmus_pipeline.model.schedule import Notify, Schedule
from litmus_pipeline.model.section import check_name
from litmus_pipeline.model.suite import Suite
from litmus_pipeline.store.folder import Folder
from litmus_pipeline.suites.reading import load_suite

DEFAULT_SCHEDULE = Schedule(cron="0 2 * * *")
"""That of `nightly`, and of a suite whose own cannot be read."""

_Section = TypeVar("_Section", Schedule, Notify)


class Outline(BaseModel):
    """What it takes to start a suite's night, or to report that it could not start."""

    model_config = ConfigDict(frozen=True)

    name: str
    file: Path
    schedule: Schedule | None
    notify: Notify | None
    has_new_trials: bool
    """True if each night would have trials of its own: the suite has a `target`, or a `{date}` path."""
    problem: str | None = None
    """Why the suite cannot be used."""


def read_outline(file: Path) -> Outline:
    """Return the outline of a suite file, whether or not it loads."""
    try:
        return outline_of(load_suite(file))
    except InputError as error:
        return outline_of_broken(file.absolute(), str(error))


def outline_of(suite: Suite) -> Outline:
    return Outline(
        name=suite.name,
        file=suite.file,
        schedule=suite.schedule,
        notify=suite.notify,
        has_new_trials=suite.source is None or "{date}" in suite.source.path,
    )


def outline_of_broken(file: Path, problem: str) -> Outline:
    """Return what can still be known of a suite file that does not load."""
    text = ""
    with suppress(InputError):
        text = re.sub(r"(?m)(^|\s)#.*", "", read_text(file, limit=limits.YAML_BYTES))
    schedule = _section_in(text, Schedule)
    notify = _section_in(text, Notify)
    has_new_trials = bool(re.search(r"(?m)^target\b|\{date\}", text))
    if last := _recall(file):
        schedule = last.schedule or schedule
        notify = last.notify or notify
        has_new_trials = last.has_new_trials
    if not schedule and re.search(r"(?m)^schedule\b|\bcron *:", text):
        schedule = DEFAULT_SCHEDULE
    return Outline(
        name=last.name if last else _name_in(text, file),
        file=file,
        schedule=schedule,
        notify=notify,
        has_new_trials=has_new_trials,
        problem=problem,
    )


def remember(outline: Outline) -> None:
    """Keep a note of a suite that loads. Having no place for it stops nothing."""
    if not outline.problem and outline != _recall(outline.file):
        with suppress(LitmusError, ValueError):
            _notes().write(_note_name(outline.file), outline.model_dump_json().encode())


def _recall(file: Path) -> Outline | None:
    with suppress(LitmusError, ValueError):
        return Outline.model_validate_json(_notes().read(_note_name(file)) or "")
    return None


def _notes() -> Folder:
    return Folder.at(str(locations.home() / "outlines"))


def _note_name(file: Path) -> str:
    return f"{sha256(ascii(file.resolve()))[:16]}.json"


def _section_in(text: str, section: type[_Section]) -> _Section | None:
    """Return the section whose keys stand anywhere in the text, if their values are valid."""
    values = {key: _value_in(text, rf"\b{key}") for key in section.model_fields}
    with suppress(ValueError):
        return section.model_validate({key: value for key, value in values.items() if value})
    return None


def _name_in(text: str, file: Path) -> str:
    """Return the suite's `name` or, if that cannot be read, one made from its path."""
    with suppress(InputError):
        return check_name(_value_in(text, r"^\W?name"))
    stem = file.parent.name if file.name == "suite.yaml" else file.stem
    return re.sub(r"[^A-Za-z0-9]+", "-", stem)[:100].strip("-") or "suite"


def _value_in(text: str, key: str) -> str:
    """Return the first value of a key, in block or flow style. A comma between digits is part of a cron."""
    found = re.search(rf"""(?m){key}["']? *:[ \t]*["']?((?:[^"',}}\n]|,(?=\w+(?![\w:])))*)""", text)
    return found[1].strip() if found else ""
