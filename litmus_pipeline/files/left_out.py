from litmus_pipeline.files.finding import copies_beside as copies_beside  # noqa  # isort: skip  # FORWARD  # fmt: skip
