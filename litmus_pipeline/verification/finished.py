from litmus_pipeline.verification.proofs.finished import unanswered_call_gap as never_answered  # noqa  # isort: skip  # FORWARD  # fmt: skip
