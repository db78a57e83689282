from litmus_pipeline.stages.assessment import manifest_notes as manifest_notes  # noqa  # isort: skip  # FORWARD  # fmt: skip
