from litmus_pipeline.store import Store as Store  # isort: skip  # FORWARD  # fmt: skip
