"""Finds the bundle that a run, a bundle or a store stands for. Needs no TensorFlow."""

import os
from pathlib import Path

from recsys.errors import InputError
from recsys.serving.bundle.manifest import ITEMS, MANIFEST, MODEL
from recsys.serving.registry.store import STATE, live_bundle

BUNDLE = "bundle"
_WANTED = "Give the folder that `recsys train --out` or `recsys publish` wrote."


def locate(path: str | os.PathLike[str]) -> Path:
    """The bundle's folder. `read_manifest` then tells whether it is whole."""
    folder = Path(os.path.expanduser(path))
    try:
        names = set(os.listdir(folder))
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}. {_WANTED}") from None
    if STATE in names:
        return live_bundle(folder)
    if BUNDLE in names:
        return folder / BUNDLE
    if MANIFEST in names or {MODEL, ITEMS} <= names:
        return folder
    if names & {"run.json", "checkpoints"}:
        raise InputError(
            f"{folder} has no bundle: its training has not finished. Wait for it, or run the "
            "same `recsys train` command with --resume."
        )
    raise InputError(f"{folder} is not a run, a bundle or a store. {_WANTED}")
