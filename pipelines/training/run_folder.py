"""A run's folder: who may write to it, and how a new run takes the place of an old one."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from recsys.errors import InputError

FORMAT = 1
MARKER, LOCK, NEXT, CHECKPOINTS = "run.json", ".lock", ".next", "checkpoints"
RESULTS = ("logs", "config.toml", "rejected.csv", "report.html", "metrics.json", "bundle")
DRAFTS = ("rejected.draft", "bundle.draft", f"{MARKER}.draft")


class RunFolder:
    """A new run is built in place or, beside a finished one, in `.next` until it is complete."""

    def __init__(self, root: Path) -> None:
        self.root = root
        finished = _marker(root).get("finished", False)
        self.work = root / NEXT if finished else root

    @property
    def has_checkpoints(self) -> bool:
        return any((self.work / CHECKPOINTS).glob("*.npz"))

    def begin(self, identity: dict[str, Any], resume: bool, overwrite: bool) -> bool:
        """Check what is resumed, or clear an abandoned attempt. False if nothing is left to do."""
        if resume and self.has_checkpoints:
            _check_same(self.root, _marker(self.work), identity)
            return True
        if self.work != self.root and not overwrite and not _marker(self.work).get("data"):
            _check_same(self.root, _marker(self.root), identity)
            return False
        _remove(self.work, *RESULTS, CHECKPOINTS)
        _write_marker(self.work, identity)
        return True

    def finish(self) -> None:
        _write_marker(self.work, _marker(self.work) | {"finished": True})
        _remove(self.work, CHECKPOINTS, *DRAFTS)
        _promote(self.root)


@contextmanager
def claim(root: Path, resume: bool, overwrite: bool) -> Iterator[RunFolder]:
    """Hold the folder for one writer. If training never began, it is left as it was found."""
    if root.exists() and not root.is_dir():
        raise InputError(f"{root} is a file. Give a folder as --out.")
    is_new = not root.exists()
    if not is_new and not _marker(root) and set(os.listdir(root)) - {LOCK, *DRAFTS}:
        raise InputError(f"{root} holds other files and is not a run. Choose another --out.")
    with _locked(root):
        _promote(root)
        folder = RunFolder(root)
        _check_wanted(folder, resume, overwrite)
        folder.work.mkdir(exist_ok=True)
        try:
            yield folder
        finally:
            _remove(folder.work, *DRAFTS)
            if folder.work != root and not _marker(folder.work):
                _remove(root, NEXT)
            if is_new and os.listdir(root) == [LOCK]:
                shutil.rmtree(root)


@contextmanager
def _locked(root: Path) -> Iterator[None]:
    lock = FileLock(root / LOCK, timeout=0)
    try:
        root.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise InputError(f"Another process is training {root}. Wait, or change --out.") from None
    except OSError as error:
        raise InputError(f"{root} cannot be written: {error.strerror}. Change --out.") from None
    try:
        yield
    finally:
        lock.release()


def _check_wanted(folder: RunFolder, resume: bool, overwrite: bool) -> None:
    if resume or overwrite:
        return
    if folder.work != folder.root:
        raise InputError(f"{folder.root} already holds a run. Add --overwrite, or change --out.")
    if folder.has_checkpoints:
        raise InputError(
            f"{folder.root} holds an unfinished run. Add --resume to go on with it, "
            "or --overwrite to start afresh."
        )


def _check_same(root: Path, marker: dict[str, Any], identity: dict[str, Any]) -> None:
    before, now = marker.get("settings", {}), identity["settings"]
    changed = sorted(key for key in before.keys() & now.keys() if before[key] != now[key])
    if marker.get("data") != identity["data"]:
        cause = "the data, or how it is read, has changed"
    elif changed:
        cause = "; ".join(f"{key} was {before[key]!r} and is {now[key]!r}" for key in changed)
    else:
        return
    raise InputError(
        f"{root} cannot be resumed: {cause}. Run it as before, or start afresh with "
        "--overwrite in place of --resume."
    )


def _promote(root: Path) -> None:
    """Move a finished replacement in. If this is cut short, the next writer completes it."""
    staged = root / NEXT
    if _marker(staged).get("finished"):
        for name in (*RESULTS, MARKER):
            if (staged / name).is_dir():
                _remove(staged, f"{name}.old")
                if (root / name).exists():
                    (root / name).rename(staged / f"{name}.old")
            if (staged / name).exists():
                (staged / name).replace(root / name)
        shutil.rmtree(staged)


def _marker(folder: Path) -> dict[str, Any]:
    try:
        marker = json.loads((folder / MARKER).read_bytes())
        found = marker["recsys_run"]
    except (OSError, ValueError, KeyError, TypeError):
        return {}
    if found != FORMAT:
        raise InputError(f"{folder} is a run of the newer format {found}. Upgrade recsys.")
    return marker


def _write_marker(folder: Path, content: dict[str, Any]) -> None:
    draft = folder / f"{MARKER}.draft"
    draft.write_text(json.dumps({"recsys_run": FORMAT} | content, indent=2), encoding="utf-8")
    draft.replace(folder / MARKER)


def _remove(folder: Path, *names: str) -> None:
    for path in (folder / name for name in names):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
