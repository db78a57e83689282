from litmus_pipeline.model.vocabulary import UNEXAMINED as UNEXAMINED  # noqa  # isort: skip  # FORWARD  # fmt: skip
from litmus_pipeline.model.vocabulary import sorted_proofs as in_order  # noqa  # isort: skip  # FORWARD  # fmt: skip
from litmus_pipeline.verification.statuses import is_checked as is_checked  # noqa  # isort: skip  # FORWARD  # fmt: skip
