"""File operations on a local path, on `s3://`, or on a URL of one of TensorFlow's file systems."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from recsys.errors import RecsysError
from recsys.storage import ObjectPath

Location = str | os.PathLike[str]
S3 = "s3://"


def is_remote(path: str) -> bool:
    return "://" in path


def absolute(path: Location) -> str:
    text = os.fspath(path)
    return text if is_remote(text) else os.path.abspath(text)


def size(path: str) -> int | None:
    """Return the file's length, or None if there is no such file."""
    if path.startswith(S3):
        with _on_s3(path) as stored:
            return stored.size() if stored.is_file() else None
    if is_remote(path):
        return _gfile().stat(path).length if _gfile().exists(path) else None
    return os.path.getsize(path) if os.path.isfile(path) else None


def read(path: str) -> bytes:
    if path.startswith(S3):
        with _on_s3(path) as stored:
            return stored.read_bytes()
    if is_remote(path):
        with _gfile().GFile(path, "rb") as file:
            return file.read()
    return Path(path).read_bytes()


def make_folder(path: str) -> None:
    if not is_remote(path):
        os.makedirs(path, exist_ok=True)
    elif not path.startswith(S3):
        _gfile().makedirs(path)


def append(path: str, data: bytes) -> None:
    """Add to a file. A local file gets all of the data or none of it."""
    if path.startswith(S3):
        return replace(path, (read(path) if size(path) else b"") + data)
    if is_remote(path):
        with _gfile().GFile(path, "ab") as file:
            file.write(data)
        return
    before = size(path)
    try:
        with open(path, "ab") as local:
            local.write(data)
    except OSError:
        with contextlib.suppress(OSError):
            if before:
                os.truncate(path, before)
            else:
                os.remove(path)
        raise


def replace(path: str, data: bytes) -> None:
    """Write a whole file, so that a reader or a failure finds either the old or the new."""
    make_folder(os.path.dirname(path))
    if path.startswith(S3):
        with _on_s3(path) as stored:
            stored.write_bytes(data)
        return
    if is_remote(path):
        with _gfile().GFile(path, "wb") as file:
            file.write(data)
        return
    draft = Path(f"{path}.{os.getpid()}.part")
    try:
        draft.write_bytes(data)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextlib.contextmanager
def _on_s3(path: str) -> Iterator[ObjectPath]:
    """TensorFlow has no S3 of its own. A failure is an `OSError`, as on any other disk."""
    try:
        yield ObjectPath.parse("s3", path.removeprefix(S3))
    except RecsysError as error:
        raise OSError(str(error)) from None


def _gfile() -> Any:
    import tensorflow as tf

    return tf.io.gfile
