from litmus_pipeline.files.tables.rows import BATCH_BYTES as BATCH_BYTES  # noqa  # isort: skip  # FORWARD  # fmt: skip
from litmus_pipeline.files.tables.rows import RowBatch as Rows  # noqa  # isort: skip  # FORWARD  # fmt: skip
from litmus_pipeline.files.tables.values import blank_as_null as blank_as_null  # noqa  # isort: skip  # FORWARD  # fmt: skip
from litmus_pipeline.files.tables.values import decode_escaping as escaped  # noqa  # isort: skip  # FORWARD  # fmt: skip
from litmus_pipeline.files.text import too_long as too_long  # noqa  # isort: skip  # FORWARD  # fmt: skip
