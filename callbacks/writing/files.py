"""File operations on a local path, or on a URL of one of TensorFlow's file systems."""

import contextlib
import os
from pathlib import Path
from typing import Any

Location = str | os.PathLike[str]


def is_remote(path: str) -> bool:
    return "://" in path


def absolute(path: Location) -> str:
    text = os.fspath(path)
    return text if is_remote(text) else os.path.abspath(text)


def size(path: str) -> int | None:
    """Return the file's length, or None if there is no such file."""
    if is_remote(path):
        return _gfile().stat(path).length if _gfile().exists(path) else None
    return os.path.getsize(path) if os.path.isfile(path) else None


def read(path: str) -> bytes:
    if is_remote(path):
        with _gfile().GFile(path, "rb") as file:
            return file.read()
    return Path(path).read_bytes()


def make_folder(path: str) -> None:
    if is_remote(path):
        _gfile().makedirs(path)
    else:
        os.makedirs(path, exist_ok=True)


def append(path: str, data: bytes) -> None:
    """Add to a file. A local file gets all of the data or none of it."""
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


def _gfile() -> Any:
    import tensorflow as tf

    return tf.io.gfile
