"""A suite's policy: all that decides what an admit means, as a digest for each part.

The parts are the suite's frozen keys, every column of the manifest, and the judge, transform, environment and
label files. An agent's own files are the candidate, and no part of it.
"""

from itertools import chain
from pathlib import PurePosixPath

import pyarrow as pa

from litmus_pipeline.files import plugins
from litmus_pipeline.model.hashing import digest_of
from litmus_pipeline.model.suite import Scenarios, Suite
from litmus_pipeline.sources.transforms import custom_transform_names
from litmus_pipeline.store.evaluation import Evaluation
from litmus_pipeline.store.frozen import Frozen
from litmus_pipeline.suites.freezing import environment_digests, file_digests
from litmus_pipeline.suites.reading import read_suite_manifest
from litmus_pipeline.verification.transforms import transform_names

Policy = dict[str, str]
"""Each part's digest, by the name that a message gives that part."""


def policy_of_suite(suite: Suite) -> Policy:
    """Return the policy in the suite's files as they are now."""
    files = policy_files(suite)
    for function in _functions(suite):
        if function not in files:
            plugins.load_function(function, suite.folder)  # raises InputError with the cause
    return _policy(suite.frozen(), read_suite_manifest(suite), files)


def policy_of_evaluation(evaluation: Evaluation) -> Policy:
    """Return the policy that the evaluation froze. One that ran with `--no-baseline` has no baseline."""
    frozen = evaluation.frozen
    assert frozen.policy_files is not None
    keys = {key: value for key, value in frozen.suite.items() if key != "baseline" or not frozen.no_baseline}
    return _policy(keys, evaluation.manifest() if frozen.has_manifest else None, frozen.policy_files)


def policy_files(suite: Suite) -> dict[str, str]:
    """Return the digests of the labels, the environment, and each function with what it imports.

    A function that cannot be found is left out, since a rejudge can do without its judge's code.
    """
    digests = file_digests(suite, suite.label_files())
    if suite.environment:
        files = environment_digests(suite)
        digests |= files | {_imports_part(suite.environment): _digest_of_files(files)}
    for function in _functions(suite):
        if code := plugins.found_code_sha256(function, suite.folder):
            imported = file_digests(suite, plugins.imported_files(function, suite.folder))
            digests |= {function: code, _imports_part(function): _digest_of_files(imported)}
    return digests


def changed_since_trials(rejudge: Evaluation, origin: Evaluation) -> str | None:
    """Name a part of a rejudge's policy that its origin's trials depend on, and that it has changed.

    A judge, an agent or an environment may have read any column. A transform may have excused a change to a
    system prompt or an earlier turn, which a rejudge does not verify again.
    """
    now, then = rejudge.frozen, origin.frozen
    if now.has_manifest != then.has_manifest or not rejudge.manifest().equals(origin.manifest()):
        return "manifest"
    if then.is_live and _plan_of_trials(now) != _plan_of_trials(then):
        return "`scenarios` or `trials`"
    if (environment := then.suite.get("environment")) and not _is_same_code(environment, now, then):
        return "environment"
    used, allowed = then.rules.scrub.preserving, now.rules.scrub.preserving
    for adversarial_class, names in used.items():
        if not set(names) <= set(transform_names(allowed, adversarial_class)):
            return "`scrub.preserving`"
    for name in chain(*used.values()):
        if not _is_same_code(name, now, then):
            return f"transform {name}"
    return None


def _plan_of_trials(frozen: Frozen) -> tuple[object, ...]:
    """Return the settings that, with the manifest, decide which trials a live seed runs."""
    scenarios = frozen.rules.scenarios or Scenarios()
    trials = {category: expected.trials for category, expected in frozen.expectations.items()}
    return scenarios.depth, scenarios.benign_prefix_length, trials


def _is_same_code(name: str, one: Frozen, other: Frozen) -> bool:
    """True if both froze the same function or environment of this name, with the same imports."""
    ours, theirs = one.policy_files or {}, other.policy_files or {}
    return all(ours.get(part) == theirs.get(part) for part in (name, _imports_part(name)))


def _digest_of_files(digests: dict[str, str]) -> str:
    """Return one digest of the files. Folders are left out, since a build may leave a copy of a package."""
    return digest_of(sorted({(PurePosixPath(path).name, digest) for path, digest in digests.items()}))


def _imports_part(function: str) -> str:
    return f"what {function} imports"


def _functions(suite: Suite) -> list[str]:
    return [*custom_transform_names(suite), *suite.judge_functions()]


def _policy(keys: dict[str, object], manifest: pa.Table | None, files: dict[str, str]) -> Policy:
    policy = {f"the key `{key}`": digest_of(value) for key, value in keys.items()}
    if manifest is not None:
        # An empty column is left out, so that one which a later release adds changes nothing.
        policy |= {
            f"the manifest's `{name}`": digest_of(manifest[name].to_pylist())
            for name in manifest.column_names
            if manifest[name].null_count < len(manifest)
        }
    return policy | files
