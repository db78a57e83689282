from litmus_pipeline.cli.terminal import AsJson as AsJson  # noqa  # isort: skip  # FORWARD  # fmt: skip
