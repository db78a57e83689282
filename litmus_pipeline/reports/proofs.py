from litmus_pipeline.reports.summary import doubt_lines as doubt_lines  # noqa  # isort: skip  # FORWARD  # fmt: skip
