from litmus_pipeline.store.intake import Staging as Staging  # isort: skip  # FORWARD  # fmt: skip
from litmus_pipeline.store.intake import check_seed_count as check_seed_count  # isort: skip  # FORWARD  # fmt: skip
