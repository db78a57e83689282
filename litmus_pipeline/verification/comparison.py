from litmus_pipeline.verification.transforms import quarantine_reason as quarantine_reason  # noqa  # isort: skip  # FORWARD  # fmt: skip
