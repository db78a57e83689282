from litmus_pipeline.model.table_model import TableModel as TableSchema  # noqa  # isort: skip  # FORWARD  # fmt: skip
from litmus_pipeline.model.table_model import all_sha256 as all_sha256  # isort: skip  # FORWARD  # fmt: skip
