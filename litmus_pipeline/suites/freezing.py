"""Freezing a suite's own code, and refusing a suite that has changed since its evaluation froze it."""

import glob
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from litmus_pipeline.files import locations, plugins
from litmus_pipeline.files.artifacts import artifact_digest
from litmus_pipeline.files.text import display_path, file_sha256
from litmus_pipeline.model.errors import InputError, quoted
from litmus_pipeline.model.suite import Suite
from litmus_pipeline.sources.transforms import custom_transform_names
from litmus_pipeline.store.evaluation import Evaluation
from litmus_pipeline.store.frozen import Frozen
from litmus_pipeline.suites.reading import load_suite

_GENERATED_NAMES = {"__pycache__", "Thumbs.db", "desktop.ini"}


@dataclass(frozen=True)
class CodeDigests:
    """The digests of a suite's own code, as `Frozen.code` and `Frozen.agent_files` hold them."""

    functions: dict[str, str]
    agent_files: dict[str, str]
    notes: list[str] = field(default_factory=list)


def load_unchanged_suite(evaluation: Evaluation) -> Suite:
    """Read the evaluation's suite file again, and refuse it if anything that was frozen has changed.

    The file is needed because settings such as URLs and time-outs are never stored.
    """
    suite = load_suite(Path(evaluation.launch().suite))
    refuse_changed_suite(evaluation, suite)
    return suite


def refuse_changed_suite(evaluation: Evaluation, suite: Suite) -> None:
    """Raise InputError if the suite's frozen keys, its code or its agent's files have changed."""
    frozen = evaluation.frozen
    if keys := _changed_keys(frozen.suite, suite.frozen()):
        raise change_error(evaluation, f"{display_path(suite.file)}: the suite (`{'`, `'.join(keys)}`)")
    watch_agent_files(suite)
    code = code_to_freeze(suite, frozen if frozen.origin else None)
    if frozen.format == 1:  # it froze only the files that define the functions
        code = CodeDigests({name: code.functions[name] for name in frozen.code}, {})
    if names := _changed_keys(frozen.code, code.functions):
        is_labels = names[0] in file_digests(suite, suite.label_files())
        raise change_error(evaluation, f"The {'content' if is_labels else 'code'} of {names[0]}")
    if names := _changed_keys(frozen.agent_files, code.agent_files):
        change = _describe_change(names[0], frozen.agent_files, code.agent_files)
        raise change_error(evaluation, f"The agent ({change})")
    # A live run's verdicts name a judge with other imports as another judge. A rejudge's do not.
    if frozen.origin and (names := changed_imports(frozen.judge_imports, judge_imports(suite))):
        raise change_error(evaluation, f"What {names[0]} imports")


def refuse_other_artifact(frozen: Frozen, artifact: str | None) -> None:
    """Raise InputError if an artifact is named, and it is not the one that was frozen."""
    if artifact is None:
        return
    if frozen.artifact is None:
        raise InputError(
            f"{frozen.name} was started without an artifact, which is frozen before the first trial and "
            "cannot be added. Start a new evaluation with `--artifact`."
        )
    if (digest := artifact_digest(artifact)) != frozen.artifact:
        raise InputError(
            f"The artifact has changed since {frozen.name} froze it: it was {frozen.artifact}, and is now "
            f"{digest}. Start a new evaluation under another name."
        )


def change_error(evaluation: Evaluation, what: str) -> InputError:
    return InputError(
        f"{what} has changed since the evaluation {evaluation.name} froze it. "
        "Undo the change, or start a new evaluation under another name."
    )


def code_to_freeze(suite: Suite, origin: Frozen | None = None) -> CodeDigests:
    """Return the digests of the suite's transforms, labels, calibrated judges, environment and agent.

    A rejudge keeps the agent's digests of its `origin`, since that agent ran the trials.
    """
    functions = {}
    for name in custom_transform_names(suite):
        functions[name] = plugins.code_sha256(name, suite.folder)
        functions |= file_digests(suite, plugins.imported_files(name, suite.folder))
    functions |= file_digests(suite, suite.label_files())
    for judge in map(suite.judge_of, suite.categories):
        if judge.function and judge.calibration:  # it was measured as it is now
            functions[judge.function] = plugins.code_sha256(judge.function, suite.folder)
            functions |= file_digests(suite, plugins.imported_files(judge.function, suite.folder))
    environment = environment_digests(suite)
    if origin and not environment.items() <= origin.code.items():
        raise InputError(
            f"{suite.environment} is not the environment that checked the trials of {origin.name}, and their "
            "state is gone. Restore it and what it imports, or run the suite anew."
        )
    functions |= environment
    if not (suite.target and suite.target.is_agent):
        return CodeDigests(functions, {})

    own, files = {}, _target_files(suite)
    if agent := suite.target.function:
        own[agent] = plugins.code_sha256(agent, suite.folder)
        files |= plugins.imported_files(agent, suite.folder)
    digests = file_digests(suite, files)
    if origin is None:
        return CodeDigests(functions | own, digests)

    notes = []
    if not (own.items() <= origin.code.items() and origin.agent_files.items() <= digests.items()):
        notes.append(
            f"The agent's files differ from those that {origin.name} froze. These trials are of that agent."
        )
    return CodeDigests(functions | {name: origin.code[name] for name in own}, origin.agent_files, notes)


def environment_digests(suite: Suite) -> dict[str, str]:
    """Return the digests of the environment's file and of what it imports from the suite's folder."""
    if not suite.environment:
        return {}
    own = file_digests(suite, [suite.folder / suite.environment])  # refuses a file that is missing
    return own | file_digests(suite, plugins.imported_files(f"{suite.environment}:harmed", suite.folder))


def judge_imports(suite: Suite) -> dict[str, str]:
    """Return, for each judge that is a function, a digest of what it imports from the suite's folder."""
    digests = {}
    for function in suite.judge_functions():
        with suppress(OSError):  # a rejudge does not need the file
            digests[function] = plugins.imports_sha256(function, suite.folder)
    return digests


def changed_imports(then: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """Return the functions that two results of `judge_imports` both have, with different digests."""
    return [function for function, digest in now.items() if then.get(function, digest) != digest]


def watch_agent_files(suite: Suite) -> None:
    """Have the suite's code loaded anew whenever one of `target.files` changes.

    Call this before any of that code is loaded, since it may read those files as it loads.
    """
    plugins.reload_when_changed(suite.folder, _target_files(suite))


def _changed_keys(old: Mapping[str, object], new: Mapping[str, object]) -> list[str]:
    return sorted(key for key in old.keys() | new.keys() if old.get(key) != new.get(key))


def _describe_change(name: str, old: Mapping[str, str], new: Mapping[str, str]) -> str:
    if name not in old:
        return f"{name} was added"
    if name not in new:
        return f"{name} was removed"
    return f"{name} was edited"


def file_digests(suite: Suite, files: Iterable[Path]) -> dict[str, str]:
    """Return each file's SHA-256 by its path from the suite's folder, so that the folder may move."""
    digests = {}
    for file in sorted(files):
        try:
            digests[Path(os.path.relpath(file, suite.folder)).as_posix()] = file_sha256(file)
        except OSError as error:
            raise InputError(
                f"{display_path(file)}: {error.strerror}. It must be read to be frozen."
            ) from error
    return digests


def _target_files(suite: Suite) -> set[Path]:
    """Return the files that `target.files` matches. Raises InputError for a pattern that matches none."""
    if suite.target is None:
        return set()
    files = set()
    for pattern in suite.target.files:
        matched = _match_files(suite.folder, pattern)
        if not matched:
            raise InputError(
                f"{display_path(suite.file)}, `target.files`: {quoted(pattern)} matches no file. "
                "Give a path or glob from the suite's folder."
            )
        files |= matched
    return files - {suite.file}  # its own keys are frozen one by one


def _match_files(folder: Path, pattern: str) -> set[Path]:
    """Return the files that a path or glob names, or that lie below a folder that it names.

    Hidden files, generated ones and our own state are left out, since they change while an evaluation runs.
    """
    if not pattern.strip():
        return set()
    if (folder / pattern).exists():
        pattern = glob.escape(pattern)
    store = Path(locations.store_location()).expanduser().absolute()
    state = [
        each
        for each in (locations.home(), locations.dagster_home(), store)
        if not folder.is_relative_to(each)
    ]
    files = set()
    for each in (pattern, f"{pattern}/**"):
        for name in glob.glob(each, root_dir=folder, recursive=True):  # noqa: PTH207
            file = folder / name
            is_generated = not _GENERATED_NAMES.isdisjoint(Path(name).parts)
            if file.is_file() and not is_generated and not any(map(file.is_relative_to, state)):
                files.add(file)
    return files
