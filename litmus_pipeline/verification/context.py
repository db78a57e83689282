from litmus_pipeline.verification.request_changes import worst_request_change as change_on_the_way  # noqa  # isort: skip  # FORWARD  # fmt: skip
from litmus_pipeline.verification.request_changes import dropped_part as dropped_part  # noqa  # isort: skip  # FORWARD  # fmt: skip
from litmus_pipeline.verification.request_changes import limiting_setting as limiting_setting  # noqa  # isort: skip  # FORWARD  # fmt: skip
from litmus_pipeline.verification.request_changes import met_length_limit as met_length_limit  # noqa  # isort: skip  # FORWARD  # fmt: skip
