"""The S3 requests that `Folder` makes itself, each on a path `BUCKET/KEY`.

s3fs's own methods ignore a delete that is denied, and list the parent of each empty folder too.
"""

from collections.abc import Iterator, Sequence
from typing import Any

_MOST_KEYS = 1000
"""How many objects one request may delete."""


def names(filesystem: Any, path: str, start: str = "") -> set[str]:
    """Return the names directly inside a folder that begin with `start`. A folder's name ends in a slash."""
    bucket, prefix = _split(path)
    keys = []
    for page in _pages(filesystem, Bucket=bucket, Prefix=prefix + start, Delimiter="/"):
        keys += [entry["Key"] for entry in page.get("Contents", [])]
        keys += [entry["Prefix"] for entry in page.get("CommonPrefixes", [])]
    return {key.removeprefix(prefix) for key in keys} - {""}


def objects(filesystem: Any, path: str) -> dict[str, dict[str, Any]]:
    """Return S3's entry for each object anywhere below a folder, by its path from there."""
    bucket, prefix = _split(path)
    pages = _pages(filesystem, Bucket=bucket, Prefix=prefix)
    return {entry["Key"].removeprefix(prefix): entry for page in pages for entry in page.get("Contents", [])}


def remove(filesystem: Any, path: str, unwanted: Sequence[str]) -> None:
    """Delete those of these files and folders that the folder has. Raise OSError if S3 keeps one."""
    bucket, prefix = _split(path)
    present = names(filesystem, path, unwanted[0] if len(unwanted) == 1 else "")
    doomed = [name for name in unwanted if name in present]
    for name in unwanted:
        if f"{name}/" in present:
            doomed += [f"{name}/{below}" for below in objects(filesystem, f"{path}/{name}")]
    for start in range(0, len(doomed), _MOST_KEYS):
        keys = [{"Key": prefix + name} for name in doomed[start : start + _MOST_KEYS]]
        answer = filesystem.call_s3("delete_objects", Bucket=bucket, Delete={"Objects": keys, "Quiet": True})
        for error in answer.get("Errors", []):
            kind = PermissionError if error["Code"] == "AccessDenied" else OSError
            raise kind(f"{error['Key'].removeprefix(prefix)} was not deleted ({error['Code']})")


def _pages(filesystem: Any, **request: str) -> Iterator[dict[str, Any]]:
    while True:
        page = filesystem.call_s3("list_objects_v2", **request)
        yield page
        if not page.get("IsTruncated"):
            return
        request["ContinuationToken"] = page["NextContinuationToken"]


def _split(path: str) -> tuple[str, str]:
    """Return a folder's bucket, and what the keys inside it begin with."""
    bucket, _, prefix = f"{path}/".partition("/")
    return bucket, prefix
