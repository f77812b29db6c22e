"""Operations on files and folders, each for a local disk and for an object store."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, cast

from recsys.storage import local
from recsys.storage.lease import leased
from recsys.storage.locations import Location
from recsys.storage.objects import ObjectPath

LOCK = ".lock"


@contextmanager
def replacing(path: Location) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is complete."""
    if isinstance(path, Path):
        with local.replacing(path) as file:
            yield file
        return
    # It has no name, so that a killed process leaves nothing behind.
    with tempfile.TemporaryFile() as draft:
        yield cast(BinaryIO, draft)
        draft.flush()
        path.upload(Path(f"/dev/fd/{draft.fileno()}"))


@contextmanager
def sole_writer(folder: Location, patience: float = 0) -> Iterator[Callable[[], None]]:
    """Keep other writers out of `folder`, waiting up to `patience` seconds for one to finish.

    Call the function that this gives before a step that cannot be undone: in an object store a
    writer that stalls can lose its turn, and the function then raises.
    """
    if isinstance(folder, Path):
        with local.locked(folder / LOCK, patience):
            yield lambda: None
    else:
        with leased(folder / LOCK, patience) as confirm:
            yield confirm


def read_tagged(path: Location) -> tuple[bytes, str | None]:
    """A small file's content, and the tag that `write_if` needs."""
    # The tag comes first: if the file changes in between, the write is refused.
    tag = path.tag() if isinstance(path, ObjectPath) else None
    return path.read_bytes(), tag


def write_if(path: Location, content: bytes, tag: str | None) -> bool:
    """As the sole writer, replace a small file unless it has changed since `read_tagged`.

    With None for a tag, the file must be new. A local lock cannot be lost, so there this always
    writes.
    """
    if isinstance(path, ObjectPath):
        return path.write_if(content, tag)
    local.sweep(path.parent, path.name)
    with local.replacing(path) as file:
        file.write(content)
    return True


def files_in(folder: Location) -> dict[str, object]:
    """Every file below `folder` by its relative name, with its `stamp_of`."""
    if isinstance(folder, ObjectPath):
        return dict(folder.tags())
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): stamp_of(path) for path in files}


def stamp_of(path: Location) -> object:
    """Something that differs after a change of the file. None if there is no file."""
    if isinstance(path, ObjectPath):
        return path.tag()
    with suppress(OSError):
        status = path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return None


def copy_file(source: Location, target: Location) -> None:
    """Makes the target's folders. A local target is not replaced in one step."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(source, Path):
        if isinstance(target, Path):
            shutil.copyfile(source, target)
        else:
            target.upload(source)
    elif isinstance(target, Path):
        source.download(target)
    else:
        source.copy_to(target)


def move(source: Location, target: Location) -> None:
    """One file. In an object store it is copied and then deleted."""
    if isinstance(source, Path) and isinstance(target, Path):
        source.replace(target)
    else:
        copy_file(source, target)
        source.unlink()


def mirror(source: Location, target: Location, copied: dict[str, object] | None = None) -> None:
    """Copy a folder's files. With `copied`, which this updates, only those that have changed."""
    copied = {} if copied is None else copied
    for name, stamp in files_in(source).items():
        if copied.get(name) != stamp and ".." not in name.split("/"):
            copy_file(source / name, target / name)
            copied[name] = stamp


def remove(path: Location) -> None:
    """Delete a file or a whole folder, if it is there."""
    if isinstance(path, ObjectPath):
        for name in path.tags():
            (path / name).unlink()
        path.unlink()
    elif path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def sweep(folder: Location, name: str = "") -> None:
    """Delete the drafts that killed writers left. An object store has none."""
    if isinstance(folder, Path):
        local.sweep(folder, name)


def sync(path: Location) -> None:
    """Make a file, or a folder's list of names, survive a loss of power. An object does."""
    if isinstance(path, Path):
        local.sync(path)
