from litmus_pipeline.files.tables.rows import ExpectedColumns as Header  # noqa  # isort: skip  # FORWARD  # fmt: skip
from litmus_pipeline.files.tables.values import normalize_name as plain_name  # noqa  # isort: skip  # FORWARD  # fmt: skip
