"""What an unfinished run has saved, to go on from."""

import json
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from recsys.errors import InputError, RecsysError
from recsys.storage import Location, replacing

Arrays = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Checkpoints:
    """Named NumPy archives, each written whole or not at all."""

    folder: Location
    reads: bool
    writes: bool
    before_save: Callable[[], None] = lambda: None

    def save(self, name: str, facts: dict[str, Any], arrays: Arrays) -> None:
        if not self.writes:
            return
        self.folder.mkdir(exist_ok=True)
        self.before_save()
        content: dict[str, Any] = {"facts": np.array(json.dumps(facts)), **arrays}
        with replacing(self.folder / f"{name}.npz") as file:
            np.savez(file, allow_pickle=False, **content)

    def load(self, name: str) -> tuple[dict[str, Any], Arrays] | None:
        path = self.folder / f"{name}.npz"
        if not self.reads or not path.is_file():
            return None
        try:
            with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
                arrays = dict(archive)
            return json.loads(str(arrays.pop("facts"))), arrays
        except RecsysError:
            raise
        except (ValueError, KeyError, EOFError, zipfile.BadZipFile):
            raise InputError(f"{path} is damaged. Start afresh with --overwrite.") from None
