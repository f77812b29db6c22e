"""File operations on a local path, on `s3://`, or on a URL of one of TensorFlow's file systems."""

import contextlib
import functools
import os
from pathlib import Path
from typing import Any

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
        return _s3().get_file_info(path.removeprefix(S3)).size
    if is_remote(path):
        return _gfile().stat(path).length if _gfile().exists(path) else None
    return os.path.getsize(path) if os.path.isfile(path) else None


def read(path: str) -> bytes:
    if path.startswith(S3):
        with _s3().open_input_file(path.removeprefix(S3)) as file:
            return file.read()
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
        with _s3().open_output_stream(path.removeprefix(S3), compression=None) as file:
            file.write(data)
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


def _s3() -> Any:
    """TensorFlow has no S3 of its own. Credentials come from AWS's usual places."""
    return _s3_at(os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL"))


@functools.cache
def _s3_at(endpoint: str | None) -> Any:
    from pyarrow import fs

    return fs.S3FileSystem(
        endpoint_override=endpoint,
        connect_timeout=5,
        request_timeout=20,
        retry_strategy=fs.AwsStandardS3RetryStrategy(max_attempts=2),
        allow_delayed_open=True,
    )


def _gfile() -> Any:
    import tensorflow as tf

    return tf.io.gfile
