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
SEEDS = 10_000
"""In one evaluation."""
NAME_LENGTH = 200
