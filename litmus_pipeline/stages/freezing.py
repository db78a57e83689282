"""Holding a running evaluation to what it froze."""

from pathlib import Path

from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.files import shown
from litmus_pipeline.model.plugins import code_sha256
from litmus_pipeline.model.suite import Suite
from litmus_pipeline.model.suite_file import load_suite
from litmus_pipeline.sources.transforms import own_transforms
from litmus_pipeline.store.evaluation import Evaluation


def code_of(suite: Suite) -> dict[str, str]:
    agent = [suite.target.function] if suite.target and suite.target.function else []
    return {name: code_sha256(name, suite.folder) for name in [*own_transforms(suite), *agent]}


def changed(evaluation: Evaluation, what: str) -> InputError:
    return InputError(
        f"{what} has changed since the evaluation {evaluation.name} froze it. "
        "Undo the change, or start a new evaluation under another name."
    )


def check_suite(evaluation: Evaluation, suite: Suite) -> None:
    then, now = evaluation.frozen.suite, suite.frozen()
    if keys := sorted(key for key in then.keys() | now.keys() if then.get(key) != now.get(key)):
        raise changed(evaluation, f"{shown(suite.file)}: the suite (`{'`, `'.join(keys)}`)")
    for name, digest in code_of(suite).items():
        if evaluation.frozen.code.get(name) != digest:
            raise changed(evaluation, f"The code of {name}")


def current_suite(evaluation: Evaluation) -> Suite:
    """The suite file as it is now, for the settings that are never stored."""
    suite = load_suite(Path(evaluation.launch().suite))
    check_suite(evaluation, suite)
    return suite
