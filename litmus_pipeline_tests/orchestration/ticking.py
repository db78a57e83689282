"""Sensors tick by tick, and the runs that they ask for, without a daemon."""

import dagster as dg

from litmus_pipeline.definitions import build_definitions


class Ticker:
    def __init__(self, instance, *own_definitions):
        self.instance = instance
        self.definitions = dg.Definitions.merge(build_definitions(), *own_definitions)
        self.repository = self.definitions.get_repository_def()
        self.cursors = {}

    def tick(self, sensor):
        """Returns the run requests."""
        context = dg.build_sensor_context(
            self.instance,
            self.cursors.get(sensor),
            definitions=self.definitions,
            resources=self.definitions.resources,
            instance_ref=self.instance.get_ref(),
        )
        with context:
            result = self.repository.get_sensor_def(sensor).evaluate_tick(context)
        self.cursors[sensor] = result.cursor
        return result.run_requests

    def execute(self, request):
        return self.repository.get_job(request.job_name).execute_in_process(
            request.run_config, self.instance, request.partition_key, raise_on_error=False, tags=request.tags
        )
