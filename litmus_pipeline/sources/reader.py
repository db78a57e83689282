from litmus_pipeline.sources import SourceReader as Reader  # noqa  # isort: skip  # FORWARD  # fmt: skip
from litmus_pipeline.sources import SourceSummary as SourceSummary  # noqa  # isort: skip  # FORWARD  # fmt: skip
