from litmus_pipeline.sources.reading import RESUME_COLUMNS as COLUMNS  # noqa  # isort: skip  # FORWARD  # fmt: skip
from litmus_pipeline.sources.reading import check_resumed as check_resumed  # noqa  # isort: skip  # FORWARD  # fmt: skip
