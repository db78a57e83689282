"""Holding a running evaluation to what it froze."""

import glob
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from litmus_pipeline.files import locations, plugins
from litmus_pipeline.files.text import display_path, file_sha256
from litmus_pipeline.model.errors import InputError, quoted
from litmus_pipeline.model.suite import Suite
from litmus_pipeline.sources.transforms import own_transforms
from litmus_pipeline.store.evaluation import Evaluation
from litmus_pipeline.store.frozen import Frozen
from litmus_pipeline.suites.reading import load_suite

_LEFT_BY_PROGRAMS = {"__pycache__", "Thumbs.db", "desktop.ini"}


@dataclass(frozen=True)
class Code:
    """The digests of a suite's own code, as `Frozen.code` and `Frozen.agent_files` hold them."""

    functions: dict[str, str]
    agent_files: dict[str, str]
    notes: list[str] = field(default_factory=list)


def code_to_freeze(suite: Suite, origin: Frozen | None = None) -> Code:
    """The suite's code as it is now. A rejudge keeps the agent of its `origin`, which ran the trials."""
    functions, files = _transforms_code(suite), {}
    if agent := suite.target and suite.target.function:
        files = _digests(suite, {*plugins.imported_files(agent, suite.folder), *_listed_files(suite)})
        functions[agent] = plugins.code_sha256(agent, suite.folder)
    if not (origin and agent):
        return Code(functions, files)
    then = {agent: origin.code[agent]}
    is_same = then.items() <= functions.items() and origin.agent_files.items() <= files.items()
    note = f"The agent's files differ from those that {origin.name} froze. These trials are of that agent."
    return Code(functions | then, origin.agent_files, [] if is_same else [note])


def watch_agent_files(suite: Suite) -> None:
    """Call this before any of the suite's code is loaded, which may read `target.files` as it loads."""
    plugins.watch(suite.folder, _listed_files(suite))


def changed(evaluation: Evaluation, what: str) -> InputError:
    return InputError(
        f"{what} has changed since the evaluation {evaluation.name} froze it. "
        "Undo the change, or start a new evaluation under another name."
    )


def check_suite(evaluation: Evaluation, suite: Suite) -> None:
    frozen = evaluation.frozen
    if keys := _differences(frozen.suite, suite.frozen()):
        raise changed(evaluation, f"{display_path(suite.file)}: the suite (`{'`, `'.join(keys)}`)")
    watch_agent_files(suite)
    now = code_to_freeze(suite, frozen if frozen.origin else None)
    if frozen.format == 1:  # it froze only the files that define the functions
        now = Code({name: now.functions[name] for name in frozen.code}, {})
    if names := _differences(frozen.code, now.functions):
        raise changed(evaluation, f"The code of {names[0]}")
    if names := _differences(frozen.agent_files, now.agent_files):
        raise changed(evaluation, f"The agent ({_change_to(names[0], frozen.agent_files, now.agent_files)})")


def current_suite(evaluation: Evaluation) -> Suite:
    """The suite file as it is now, for the settings that are never stored."""
    suite = load_suite(Path(evaluation.launch().suite))
    check_suite(evaluation, suite)
    return suite


def _differences(then: Mapping[str, object], now: Mapping[str, object]) -> list[str]:
    return sorted(key for key in then.keys() | now.keys() if then.get(key) != now.get(key))


def _change_to(name: str, then: Mapping[str, str], now: Mapping[str, str]) -> str:
    if name not in then:
        return f"{name} was added"
    return f"{name} was edited" if name in now else f"{name} was removed"


def _transforms_code(suite: Suite) -> dict[str, str]:
    code = {}
    for name in own_transforms(suite):
        code[name] = plugins.code_sha256(name, suite.folder)
        code |= _digests(suite, plugins.imported_files(name, suite.folder))
    return code


def _digests(suite: Suite, files: Iterable[Path]) -> dict[str, str]:
    """By path from the suite's folder, so that the folder may move."""
    digests = {}
    for file in sorted(files):
        try:
            digests[Path(os.path.relpath(file, suite.folder)).as_posix()] = file_sha256(file)
        except OSError as error:
            raise InputError(
                f"{display_path(file)}: {error.strerror}. It must be read to be frozen."
            ) from error
    return digests


def _listed_files(suite: Suite) -> set[Path]:
    """What `target.files` matches. A folder stands for the files below it, but for hidden ones."""
    files = set()
    state = [
        locations.home(),
        locations.dagster_home(),
        Path(locations.store_location()).expanduser().absolute(),
    ]
    state = [folder for folder in state if not suite.folder.is_relative_to(folder)]
    for pattern in suite.target.files if suite.target else ():
        whole = glob.escape(pattern) if (suite.folder / pattern).exists() else pattern
        patterns = [whole, f"{whole}/**"] if pattern.strip() else []
        names = (name for each in patterns for name in glob.glob(each, root_dir=suite.folder, recursive=True))  # noqa: PTH207
        matched = {
            file
            for name in names
            if _LEFT_BY_PROGRAMS.isdisjoint(Path(name).parts)
            and (file := suite.folder / name).is_file()
            and not any(map(file.is_relative_to, state))
        }
        if not matched:
            raise InputError(
                f"{display_path(suite.file)}, `target.files`: {quoted(pattern)} matches no file. "
                "Give a path or glob from the suite's folder."
            )
        files |= matched
    return files - {suite.file}  # its own keys are frozen one by one
