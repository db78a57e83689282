"""The names that one copy of the pipeline has in Dagster. A project may hold several, each with a prefix."""

from dataclasses import dataclass

import dagster as dg

from litmus_pipeline.orchestration.resources import StoreResource, SuitesResource

_Context = (
    dg.AssetExecutionContext
    | dg.OpExecutionContext
    | dg.SensorEvaluationContext
    | dg.ScheduleEvaluationContext
)


@dataclass(frozen=True)
class Namespace:
    """Gives the keys, names, partitions and resources of the copy with this prefix."""

    prefix: tuple[str, ...] = ()

    def key(self, asset: str) -> dg.AssetKey:
        return dg.AssetKey([*self.prefix, asset])

    def name(self, plain: str) -> str:
        """Return the name of a job, op, sensor, schedule or resource. Dagster names an asset's op so too."""
        return "__".join([*self.prefix, plain])

    @property
    def evaluations(self) -> dg.DynamicPartitionsDefinition:
        return dg.DynamicPartitionsDefinition(name=self.name("evaluation"))

    @property
    def evaluation_seeds(self) -> dg.MultiPartitionsDefinition:
        seeds = dg.DynamicPartitionsDefinition(name=self.name("seed"))
        return dg.MultiPartitionsDefinition({"evaluation": self.evaluations, "seed": seeds})

    @property
    def resource_keys(self) -> set[str]:
        """The `required_resource_keys` of whatever calls `store` or `suites`."""
        return {self.name("litmus_store"), self.name("litmus_suites")}

    def resources(self, store: StoreResource, suites: SuitesResource) -> dict[str, object]:
        return {self.name("litmus_store"): store, self.name("litmus_suites"): suites}

    def store(self, context: _Context) -> StoreResource:
        resource: StoreResource = getattr(context.resources, self.name("litmus_store"))
        return resource

    def suites(self, context: _Context) -> SuitesResource:
        resource: SuitesResource = getattr(context.resources, self.name("litmus_suites"))
        return resource


UNPREFIXED = Namespace()
"""The names in `defs`, which the commands also use."""
