"""Evaluations and seeds as Dagster's partitions."""

import re
from collections.abc import Iterable, Sequence

import dagster as dg

from litmus_pipeline.model.errors import InputError, quoted
from litmus_pipeline.model.section import check_name
from litmus_pipeline.orchestration.namespace import Namespace
from litmus_pipeline.stages.sequence import Step


def register(
    instance: dg.DagsterInstance, namespace: Namespace, evaluation: str, its_seeds: Iterable[int] = ()
) -> None:
    """Add the partitions for an evaluation and its seeds, unless they exist."""
    instance.add_dynamic_partitions(namespace.name("evaluation"), [evaluation])
    if keys := list(map(str, its_seeds)):
        instance.add_dynamic_partitions(namespace.name("seed"), keys)


def register_steps(
    instance: dg.DagsterInstance, namespace: Namespace, evaluation: str, steps: Sequence[Step]
) -> list[str]:
    """Add the partitions that these steps run on, and return each step's key."""
    register(instance, namespace, evaluation, [step.seed for step in steps if step.seed is not None])
    return [evaluation if step.seed is None else seed_key(evaluation, step.seed) for step in steps]


def seed_key(evaluation: str, seed: int) -> dg.MultiPartitionKey:
    return dg.MultiPartitionKey({"evaluation": evaluation, "seed": str(seed)})


def split_key(key: str) -> tuple[str, int]:
    """Return the evaluation and the seed of a key. Both are checked, since anyone can type a key in the UI.

    The key is read as text, which is all that a run launched through GraphQL gives.
    """
    evaluation, _, seed = str(key).rpartition("|")
    if not re.fullmatch(r"0|-?[1-9][0-9]{0,18}", seed) or not -(2**63) <= int(seed) < 2**63:
        raise InputError(f"{quoted(seed)} cannot be a seed. Use a whole number in plain digits, such as 3.")
    return check_name(evaluation), int(seed)
