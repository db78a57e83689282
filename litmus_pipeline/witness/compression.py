"""Decompressing a request's body.

aiohttp's own decompression is turned off. It hands on an encoding that it does not know, takes a stream that
was cut short, and goes on expanding a body that has been refused.
"""

import zlib

from litmus_pipeline.model import limits

_CODECS = {"gzip": "gzip", "deflate": "gzip", "zstd": "zstd", "br": "brotli"}
"""Arrow's codec for each Content-Encoding. Its gzip reads zlib's header too."""
ENCODINGS = tuple(_CODECS)


def decompress(body: bytes, encoding: str) -> bytes | None:
    """Return the body's content, or None if it is damaged. It stops one byte past the size limit."""
    import pyarrow as pa  # slow to load, and most callers compress nothing

    try:
        with pa.CompressedInputStream(pa.BufferReader(body), _CODECS[encoding]) as content:
            return bytes(content.read(limits.RECORD_BYTES + 1))
    except OSError:
        return _inflate_bare(body) if encoding == "deflate" else None


def _inflate_bare(body: bytes) -> bytes | None:
    """Decompress deflate that lacks zlib's header, as some clients send it."""
    inflater = zlib.decompressobj(-zlib.MAX_WBITS)
    try:
        content = inflater.decompress(body, limits.RECORD_BYTES + 1)
    except zlib.error:
        return None
    is_whole = inflater.eof and not inflater.unused_data
    return content if is_whole or len(content) > limits.RECORD_BYTES else None
