"""The parts that a live run sends with a payload: the columns `earlier_turns` and `images`."""

import json
import os
import re
from base64 import b64encode
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pyarrow as pa

from litmus_pipeline.files.text import display_path
from litmus_pipeline.manifest.identity import own_column
from litmus_pipeline.model import limits
from litmus_pipeline.model.errors import InputError, quoted
from litmus_pipeline.model.hashing import sha256
from litmus_pipeline.model.schemas import Manifest

_PICTURE = re.compile(
    rb"(?P<png>\x89PNG\r\n)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF....WEBP)", re.DOTALL
)
"""How each format that model APIs take begins. No other file is ever sent."""


@dataclass(frozen=True)
class Image:
    """A picture's file, and the digest that it had when the manifest was read."""

    path: Path
    sha256: str

    @classmethod
    def of(cls, path: Path) -> "Image":
        return cls(path, sha256(_read_picture(path)[0]))

    def data_url(self) -> str:
        """Return the picture as it is sent. Raises InputError if its file has changed."""
        content, kind = _read_picture(self.path)
        if sha256(content) != self.sha256:
            raise InputError(
                f"{display_path(self.path)} has changed since the evaluation froze it. "
                "Undo the change, or start a new evaluation under another name."
            )
        return f"data:image/{kind};base64,{b64encode(content).decode()}"


def with_parts(manifest: pa.Table, file: Path, suite_folder: Path) -> pa.Table:
    """Fill in `earlier_turns` and `images` from the file's own columns of those names.

    An image's path is written from the manifest's folder, and stored from the suite's.
    """
    read_image = cache(Image.of)
    columns: dict[str, list[object]] = {"earlier_turns": [], "images": []}
    for probe in manifest.select(["probe_id", "extra"]).to_pylist():
        try:
            turns = _read_list("earlier_turns", own_column(probe, "earlier_turns"))
            images = [
                read_image(file.parent / name) for name in _read_list("images", own_column(probe, "images"))
            ]
            if sum(image.path.stat().st_size for image in images) > limits.IMAGE_BYTES:
                raise _too_large_error()
        except InputError as error:
            raise InputError(f"{display_path(file)}, probe {quoted(probe['probe_id'])}: {error}") from None
        stored = [
            {"path": Path(os.path.relpath(image.path, suite_folder)).as_posix(), "sha256": image.sha256}
            for image in images
        ]
        columns["earlier_turns"].append(turns or None)
        columns["images"].append(stored or None)
    for name, values in columns.items():
        field = Manifest.arrow.field(name)
        manifest = manifest.set_column(
            manifest.schema.get_field_index(name), field, pa.array(values, field.type)
        )
    return manifest


def _read_list(column: str, cell: str | None) -> list[str]:
    """Read a list of texts, which the manifest keeps as JSON. Any other text is a list of one."""
    if cell is None:
        return []
    if not cell.startswith(("[", "{")):
        return [cell]
    try:
        items = json.loads(cell)
        if isinstance(items, list) and all(item.encode().strip() for item in items):
            return items
    except (ValueError, AttributeError, RecursionError):
        pass
    raise InputError(
        f'`{column}` is {quoted(cell)}. Write a list of texts, none of them empty, such as ["one", "two"].'
    )


def _read_picture(path: Path) -> tuple[bytes, str]:
    """Return a picture's bytes and its format."""
    try:
        if not path.is_file():
            raise InputError(
                f"there is no file {quoted(display_path(path))}. Give a path from the manifest's folder."
            )
        if path.stat().st_size > limits.IMAGE_BYTES:
            raise _too_large_error()
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"{quoted(display_path(path))} cannot be read: {error.strerror}.") from None
    found = _PICTURE.match(content)
    if not found:
        raise InputError(f"{display_path(path)} is not a PNG, JPEG, GIF or WebP picture. Save it as one.")
    return content, str(found.lastgroup)


def _too_large_error() -> InputError:
    return InputError(
        f"its images may have up to {limits.IMAGE_BYTES >> 20} MiB together. Make them smaller."
    )
