from litmus_pipeline.orchestration.launching import failed_seeds as failed_seeds  # noqa  # isort: skip  # FORWARD  # fmt: skip
from litmus_pipeline.stages.rejudging import as_rejudge as rejudging  # noqa  # isort: skip  # FORWARD  # fmt: skip
