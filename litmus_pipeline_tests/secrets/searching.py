"""Dummy secrets, the ways in which a server may echo them, and a search of all that a run wrote."""

import base64
import gzip
import html
import json
import re
import sqlite3
import zlib
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import quote, quote_plus

import pyarrow.parquet as pq

STAMP = "Zq7Wd4"
"""Every dummy secret starts and ends with it, so that half of one is found too."""


def dummy(name):
    return f"{STAMP}/{name}+9x=&{STAMP}"


def _base64(text):
    return base64.b64encode(text.encode()).decode()


ENCODINGS = {
    "plain": str,
    "percent": lambda text: quote(text, safe=""),
    "percent, but for slashes": quote,
    "percent in lower case": lambda text: re.sub("%..", lambda found: found[0].lower(), quote_plus(text)),
    "percent twice": lambda text: quote_plus(quote_plus(text)),
    "PHP's JSON": lambda text: json.dumps(text).replace("/", "\\/"),
    "JSON in JSON": lambda text: json.dumps(json.dumps(text).replace("/", "\\/").replace("&", "\\u0026")),
    "HTML": lambda text: html.escape(text).replace("/", "&#x2F;"),
    "base64": _base64,
    "base64 after one byte": lambda text: _base64(f":{text}!"),
    "base64 after two bytes": lambda text: base64.urlsafe_b64encode(f"a:{text}".encode()).decode(),
}


def holds_secret(content):
    """True if the bytes or text hold any part of a dummy secret, plainly or in base64."""
    content = content.encode() if isinstance(content, str) else content
    runs = re.findall(rb"[\w+/-]{8,}", content)
    pieces = (run[start:][: (len(run) - start) // 4 * 4] for run in runs for start in range(4))
    return any(STAMP.encode() in each for each in (content, *map(base64.urlsafe_b64decode, pieces)))


def leaks(*paths):
    """Return the files at or below these paths that hold a secret."""
    files = [file for path in map(Path, paths) for file in (path, *path.rglob("*")) if file.is_file()]
    assert files
    return [str(file) for file in files if any(map(holds_secret, _contents(file)))]


def _contents(file):
    """Yield a file's bytes, and then what they decode to."""
    with suppress(FileNotFoundError):  # SQLite removes its side files when the last reader leaves
        content = file.read_bytes()
        yield from _decompressed(content)
        if content.startswith(b"PAR1"):
            table = pq.ParquetFile(file).read()
            yield repr((table.to_pylist(), table.schema.metadata))
        elif content.startswith(b"SQLite format"):
            with closing(sqlite3.connect(file)) as database:
                for (name,) in database.execute("select name from sqlite_master where type = 'table'"):
                    for row in database.execute(f'select * from "{name}"'):
                        for value in row:
                            yield from _decompressed(value) if isinstance(value, bytes) else [str(value)]


def _decompressed(content):
    yield content
    for decompress in (gzip.decompress, zlib.decompress):
        with suppress(OSError, EOFError, zlib.error):
            yield decompress(content)
