"""The suite's `schedule` and `notify`: when Dagster runs it, and who is told."""

from litmus_pipeline.model.section import Section


class Schedule(Section):
    """A new dated evaluation at each tick."""

    cron: str
    timezone: str = "UTC"


class Notify(Section):
    """A Slack-compatible webhook that gets each decision once."""

    webhook_env: str
    """The environment variable that holds its URL."""
