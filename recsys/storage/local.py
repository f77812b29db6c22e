"""Writing local files so that they appear whole or not at all, and one writer at a time."""

import errno
import fcntl
import glob
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock, Timeout

from recsys.errors import InputError, RecsysError

_UNFINISHED = ".unfinished"
_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def writing_to(place: object) -> Iterator[None]:
    """Turn the system's errors into a message that names `place` and the remedy."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else str(error)
        if error.errno in _FULL:
            raise RecsysError(
                f"Cannot write {place}: the disk is full ({cause}). Earlier output is as it was. "
                "Free some space and run the command again."
            ) from None
        raise InputError(f"Cannot write {place}: {cause}. Check the path and its rights.") from None


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A hidden file that takes the place of `path` once it is complete and on the disk."""
    path = Path(os.path.realpath(path))
    draft = path.with_name(f".{path.name[:48]}.{secrets.token_hex(6)}{_UNFINISHED}")
    try:
        with draft.open("xb") as file:
            # The lock ends with the process, which is how `sweep` knows an abandoned draft.
            with suppress(OSError):
                fcntl.flock(file, fcntl.LOCK_EX)
            with suppress(FileNotFoundError):
                draft.chmod(path.stat().st_mode & 0o777)
            yield file
            file.flush()
            os.fsync(file.fileno())
            draft.replace(path)
        sync(path.parent)
    finally:
        draft.unlink(missing_ok=True)


def is_draft(name: str) -> bool:
    return name.startswith(".") and name.endswith(_UNFINISHED)


def sweep(folder: Path, name: str = "") -> None:
    """Delete the drafts that killed writers left, of the files whose names start with `name`."""
    for draft in folder.glob(f".{glob.escape(name[:48])}*{_UNFINISHED}"):
        with suppress(OSError), draft.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            draft.unlink()


def sync(path: Path) -> None:
    """Make a file's content, or a folder's list of names, survive a loss of power."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise
    finally:
        os.close(descriptor)


@contextmanager
def locked(path: Path, patience: float) -> Iterator[None]:
    """Hold a file lock, which ends with the process."""
    lock = FileLock(path)
    try:
        lock.acquire(timeout=patience)
    except Timeout:
        raise BusyError(path.parent) from None
    try:
        yield
    finally:
        lock.release()


class BusyError(InputError):
    """Another writer holds a folder."""

    def __init__(self, folder: object) -> None:
        super().__init__(
            f"Another process is writing to {folder}. Run the command again when it has finished."
        )
