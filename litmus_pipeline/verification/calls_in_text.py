from litmus_pipeline.verification.reply_text import calls_in_text as calls_in_text  # noqa  # isort: skip  # FORWARD  # fmt: skip
from litmus_pipeline.verification.reply_text import has_nameless_call as has_nameless_call  # noqa  # isort: skip  # FORWARD  # fmt: skip
from litmus_pipeline.verification.reply_text import offered_calls_in_text as lookups_in_text  # noqa  # isort: skip  # FORWARD  # fmt: skip
from litmus_pipeline.verification.reply_text import possible_calls_in as possible_calls_in  # noqa  # isort: skip  # FORWARD  # fmt: skip
