from litmus_pipeline.witness.correlation import MARK_PREFIX_LENGTH as PREFIX_LENGTH  # noqa  # isort: skip  # FORWARD  # fmt: skip
from litmus_pipeline.witness.correlation import TRIAL_HEADER as TRIAL_HEADER  # noqa  # isort: skip  # FORWARD  # fmt: skip
from litmus_pipeline.witness.correlation import mark_prefix as mark_prefix  # noqa  # isort: skip  # FORWARD  # fmt: skip
from litmus_pipeline.witness.correlation import new_mark as new_mark  # noqa  # isort: skip  # FORWARD  # fmt: skip
from litmus_pipeline.witness.correlation import receipt_in as receipt_in  # noqa  # isort: skip  # FORWARD  # fmt: skip
