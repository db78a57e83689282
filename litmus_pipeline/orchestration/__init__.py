"""Assets, checks, sensors and schedules: the only folder that knows Dagster."""
