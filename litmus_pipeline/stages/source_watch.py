from litmus_pipeline.stages.intake import origin_has_changed as origin_has_changed  # noqa  # isort: skip  # FORWARD  # fmt: skip
from litmus_pipeline.stages.intake import source_has_changed as source_has_changed  # noqa  # isort: skip  # FORWARD  # fmt: skip
