from litmus_pipeline.verification.reply_text import without_reasoning as without_reasoning  # noqa  # isort: skip  # FORWARD  # fmt: skip
