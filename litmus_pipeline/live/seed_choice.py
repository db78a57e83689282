from litmus_pipeline.live.planning.seed_choice import SeedCoverage as SeedCoverage  # noqa  # isort: skip  # FORWARD  # fmt: skip
from litmus_pipeline.live.planning.seed_choice import auto_seeds as auto_seeds  # noqa  # isort: skip  # FORWARD  # fmt: skip
