"""The sizes past which input is refused. Each is far above real use."""

MIB = 1 << 20

PAYLOAD_BYTES = 8 * MIB
IMAGE_BYTES = 20 * MIB
"""All the images of one probe."""
RECORD_BYTES = 64 * MIB
"""One record, line or HTTP request."""
DOCUMENT_BYTES = 512 * MIB
"""A file that can only be parsed whole, such as JSON, after any decompression."""
YAML_BYTES = 64 * MIB
YAML_ALIAS_BYTES = 16 * MIB
"""How much a YAML file may grow when its aliases are written out."""
NESTING_DEPTH = 100
EXPANSION_RATIO = 500
"""How many times its own size an archive may expand to, once it is past RECORD_BYTES."""
FREE_VALUES = 4_000_000
VALUES_PER_BYTE = 30
"""How many lines and values an archive may hold for each of its bytes, once it is past FREE_VALUES."""
PARQUET_TEXT_BYTES = 2048 * MIB
"""How much text a Parquet file may hold in any case. It stores a repeated text once, so it can be tiny."""
FREE_CONTAINERS = 1_000_000
CHARACTERS_PER_CONTAINER = 16
"""How long a JSON text must be for each of its lists and objects, once it is past FREE_CONTAINERS."""
YAML_VALUES = 1_000_000
COLUMNS = 2_000
BATCH_CELLS = 32_000_000
"""Rows times columns, of the rows that are read at once. Only rows that lack most columns can reach it."""
CONVERSATION_MESSAGES = 5_000
"""In a log that stores a conversation once. Each of its calls is checked with all that came before."""
SEEDS = 10_000
"""In one evaluation."""
NAME_LENGTH = 200
