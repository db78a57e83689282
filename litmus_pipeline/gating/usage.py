from litmus_pipeline.gating.notes import USAGE_INPUTS as USAGE_INPUTS  # noqa  # isort: skip  # FORWARD  # fmt: skip
from litmus_pipeline.gating.notes import UsageTally as UsageTally  # noqa  # isort: skip  # FORWARD  # fmt: skip
