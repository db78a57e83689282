from litmus_pipeline.sources.reading import open_source as open_source  # noqa  # isort: skip  # FORWARD  # fmt: skip
from litmus_pipeline.sources.reading import source_files as source_files  # noqa  # isort: skip  # FORWARD  # fmt: skip
