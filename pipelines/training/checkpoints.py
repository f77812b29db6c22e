"""What an unfinished run has saved, to go on from."""

import json
import os
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from recsys.errors import InputError

Arrays = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Checkpoints:
    """Named NumPy archives, each written whole or not at all."""

    folder: Path
    reads: bool
    writes: bool

    def save(self, name: str, facts: dict[str, Any], arrays: Arrays) -> None:
        if not self.writes:
            return
        self.folder.mkdir(exist_ok=True)
        draft = self.folder / f"{name}.draft"
        content: dict[str, Any] = {"facts": np.array(json.dumps(facts)), **arrays}
        with draft.open("wb") as file:
            np.savez(file, allow_pickle=False, **content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self.folder / f"{name}.npz")

    def load(self, name: str) -> tuple[dict[str, Any], Arrays] | None:
        path = self.folder / f"{name}.npz"
        if not self.reads or not path.exists():
            return None
        try:
            with np.load(path, allow_pickle=False) as archive:
                arrays = dict(archive)
            return json.loads(str(arrays.pop("facts"))), arrays
        except (ValueError, KeyError, EOFError, zipfile.BadZipFile):
            raise InputError(f"{path} is damaged. Start afresh with --overwrite.") from None
