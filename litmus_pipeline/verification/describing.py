from litmus_pipeline.verification.reply_text import reply_as_line as gist  # noqa  # isort: skip  # FORWARD  # fmt: skip
