"""Tells cheaply whether the model or a file has changed."""

import glob
import os
from contextlib import suppress
from pathlib import Path

from recsys.errors import InputError
from recsys.serving.bundle.manifest import MANIFEST
from recsys.serving.engine.inputs import InputPaths
from recsys.serving.registry.locate import locate

Signatures = dict[str, object]
"""For `model`, `events` and `items`, something that differs after a change."""


def signatures_of(paths: InputPaths) -> Signatures:
    model = None
    with suppress(InputError, OSError):
        model = _signature(locate(paths.run) / MANIFEST)
    return {"model": model, "events": _files(paths.events), "items": _files(paths.items)}


def _files(pattern: str | None) -> object:
    if pattern is None:
        return None
    pattern = os.path.expanduser(pattern)
    found = map(Path, [pattern] if os.path.exists(pattern) else glob.glob(pattern, recursive=True))
    try:
        files = [file for path in found for file in (path.rglob("*") if path.is_dir() else [path])]
        return sorted(map(_signature, files))
    except OSError:
        return None


def _signature(path: Path) -> tuple[str, int, int, int, int]:
    status = path.stat()
    return str(path), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
