"""Evaluations and seeds as Dagster's partitions. Anyone can type a key in the UI, so each is checked."""

from collections.abc import Iterable

import dagster as dg

from litmus_pipeline.model.errors import InputError, quoted
from litmus_pipeline.model.section import check_name

evaluations = dg.DynamicPartitionsDefinition(name="evaluation")
seeds = dg.DynamicPartitionsDefinition(name="seed")
evaluation_seeds = dg.MultiPartitionsDefinition({"evaluation": evaluations, "seed": seeds})


def register(instance: dg.DagsterInstance, evaluation: str, gate_set: Iterable[int] = ()) -> None:
    instance.add_dynamic_partitions("evaluation", [evaluation])
    instance.add_dynamic_partitions("seed", list(map(str, gate_set)))


def seed_key(evaluation: str, seed: int) -> dg.MultiPartitionKey:
    return dg.MultiPartitionKey({"evaluation": evaluation, "seed": str(seed)})


def split_key(key: str) -> tuple[str, int]:
    """The key is taken as text, which is all that a run launched through GraphQL gives."""
    evaluation, _, seed = str(key).rpartition("|")
    try:
        if str(int(seed)) == seed and -(2**63) <= int(seed) < 2**63:
            return check_name(evaluation), int(seed)
    except InputError:
        raise
    except ValueError:
        pass
    raise InputError(f"{quoted(seed)} cannot be a seed. Use a whole number in plain digits, such as 3.")
