from litmus_pipeline.files.tables.values import parse_count as count  # noqa  # isort: skip  # FORWARD  # fmt: skip
from litmus_pipeline.files.tables.rows import read_digests as digests  # noqa  # isort: skip  # FORWARD  # fmt: skip
from litmus_pipeline.files.tables.values import sha256_column as hashed  # noqa  # isort: skip  # FORWARD  # fmt: skip
from litmus_pipeline.files.tables.values import parse_names as names  # noqa  # isort: skip  # FORWARD  # fmt: skip
from litmus_pipeline.files.tables.values import choice_parser as one_of  # noqa  # isort: skip  # FORWARD  # fmt: skip
from litmus_pipeline.files.tables.rows import refuse_oversized as refuse_oversized  # noqa  # isort: skip  # FORWARD  # fmt: skip
from litmus_pipeline.files.tables.values import parse_verdict as verdict  # noqa  # isort: skip  # FORWARD  # fmt: skip
from litmus_pipeline.files.tables.values import parse_whole_number as whole_number  # noqa  # isort: skip  # FORWARD  # fmt: skip
