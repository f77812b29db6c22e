"""`training_state/`: what a run keeps beside its bundle, so that it can be updated.

Users' ids are only in its events. Their attributes are read from the bundle.
"""

import hashlib
import io
import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import ValidationError

from recsys import migrate
from recsys.data.dataset import Dataset
from recsys.data.shards import EventShards
from recsys.data.vocabulary import Vocabulary
from recsys.errors import InputError
from recsys.evaluation.drift import Lineage
from recsys.pipelines.training.run_folder import EVENTS, STATE
from recsys.schema import Record
from recsys.serving.bundle.forgotten import Forgotten
from recsys.serving.bundle.manifest import MODEL, Manifest, digest, read_manifest
from recsys.serving.registry.locate import BUNDLE
from recsys.storage import Location, replacing

FORMAT = 2
INDEX, WEIGHTS, FEATURES, SCORES = (
    "state.json",
    "weights.npz",
    "item_features.parquet",
    "scores.parquet",
)
RETRAIN = "Run `recsys train` on the whole log once; the run that it writes can be updated."


class ModelDesign(Record):
    """All but the settings that decides the shapes and the meaning of the weights."""

    item_vocabulary: Vocabulary
    user_vocabulary: Vocabulary
    profile: dict[str, Any]
    """The fields of `DataProfile`, but for the `tasks`, which the bundle has."""
    weighted_events: bool
    recipe: dict[str, str]
    """As `describe` gives it."""


@dataclass(frozen=True)
class ModelState:
    """The models as training left them."""

    design: ModelDesign
    epochs: int
    """How many retrieval has had. Each draws its own order and negatives."""
    weights: dict[str, np.ndarray]
    """Of retrieval with its optimiser, and of the rankers, by `variable_names`."""


class _Index(Record):
    """`state.json`."""

    recsys_state: int = FORMAT
    saved_model: str
    """A hash of the SavedModel that was exported from these weights."""
    design: ModelDesign
    epochs: int
    from_log: dict[str, tuple[str, ...]]
    lineage: Lineage
    files: dict[str, str]
    """Each file's SHA-256. The events, which `forget` changes, have checksums inside."""


@dataclass(frozen=True)
class StoredData:
    """What the bundle does not hold of a dataset."""

    shards: EventShards
    item_features: pa.Table
    from_log: dict[str, tuple[str, ...]]
    """For `item` and `user`, the columns that come from the event log."""

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        from_log = {"item": dataset.items.from_log, "user": dataset.users.from_log}
        return cls(dataset.shards, dataset.items.features, from_log)


@dataclass(frozen=True)
class TrainingState:
    data: StoredData
    model: ModelState
    lineage: Lineage
    scores: pa.Table | None = None
    """Of the latest updates, as `pooling` keeps them."""

    def save(self, run: Path) -> None:
        """After the bundle."""
        folder, manifest = run / STATE, read_manifest(run / BUNDLE, verify=False)
        self.data.shards.save(run / EVENTS)
        with replacing(folder / WEIGHTS) as file:
            np.savez(file, allow_pickle=False, **self.model.weights)
        tables = {FEATURES: self.data.item_features, SCORES: self.scores}
        names = [name for name, table in tables.items() if table is not None]
        for name in names:
            with replacing(folder / name) as file:
                pq.write_table(tables[name], file)
        index = _Index(
            saved_model=_model_hash(manifest),
            design=self.model.design,
            epochs=self.model.epochs,
            from_log=self.data.from_log,
            lineage=self.lineage,
            files={name: _sha256((folder / name).read_bytes()) for name in (WEIGHTS, *names)},
        )
        with replacing(folder / INDEX) as file:
            file.write(index.model_dump_json().encode())

    @classmethod
    def load(cls, run: Location, manifest: Manifest) -> Self:
        """`manifest` is that of the run's bundle."""
        index = _read_index(run, manifest)
        if index.saved_model != _model_hash(manifest):
            raise _refusal(run / STATE, "belongs to another bundle than the run's")

        def checked(name: str) -> io.BytesIO:
            path = run / STATE / name
            if not path.is_file() or _sha256(content := path.read_bytes()) != index.files[name]:
                raise _refusal(path, "is missing or damaged")
            return io.BytesIO(content)

        with np.load(checked(WEIGHTS), allow_pickle=False) as archive:
            weights = {migrate.weight_name(n, index.recsys_state): w for n, w in archive.items()}
        model = ModelState(index.design, index.epochs, weights)
        features = pq.ParquetFile(checked(FEATURES)).read()
        scores = pq.ParquetFile(checked(SCORES)).read() if SCORES in index.files else None
        data = StoredData(EventShards.open(run / EVENTS), features, index.from_log)
        return cls(data, model, index.lineage, scores)


@dataclass(frozen=True)
class Parent:
    """The run that is updated."""

    bundle: Path
    manifest: Manifest
    state: TrainingState
    forgotten: Forgotten


def variable_names(model: str, variables: Iterable[Any]) -> list[str]:
    """As in `retrieval/query_tower/hidden/kernel`, without the numbers that Keras counts layers by.

    Those depend on what else a process has built. Variables of one name are told apart by order.
    """
    names, seen = [], Counter[str]()
    for variable in variables:
        name = f"{model}/{re.sub(r'_[0-9]+(?=[/:])|:[0-9]+$', '', variable.name)}"
        names.append(f"{name}.{seen[name]}" if seen[name] else name)
        seen[name] += 1
    return names


def restore(model: str, variables: list[Any], weights: Mapping[str, np.ndarray]) -> None:
    """A table may have more rows now, and a model more variables: those stay as they began."""
    by_name = dict(zip(variable_names(model, variables), variables, strict=True))
    for name in (name for name in weights if name.startswith(f"{model}/")):
        stored, shape = weights[name], tuple(by_name[name].shape) if name in by_name else None
        if shape is None or shape[1:] != stored.shape[1:] or shape[:1] < stored.shape[:1]:
            raise InputError(
                f"The run's weights do not fit the model: {name} was {list(stored.shape)}. Its "
                f"config.toml, its recipe or the release has changed. {RETRAIN}"
            )
        if shape != stored.shape:
            stored = np.concatenate([stored, by_name[name].numpy()[len(stored) :]])
        by_name[name].assign(stored)


def _read_index(run: Location, manifest: Manifest) -> _Index:
    path = run / STATE / INDEX
    try:
        content = json.loads(path.read_bytes())
        if (found := content["recsys_state"]) <= FORMAT:
            return _Index.model_validate(migrate.training_state(content, manifest.metrics["data"]))
    except FileNotFoundError:
        raise InputError(
            f"{run} cannot be updated: it has no training state, as a run of an earlier release "
            f"has none. {RETRAIN}"
        ) from None
    except (json.JSONDecodeError, UnicodeDecodeError, ValidationError, KeyError, TypeError):
        raise _refusal(path, "is damaged") from None
    raise InputError(f"{path} has the newer format {found}. Upgrade recsys.")


def _model_hash(manifest: Manifest) -> str:
    return digest({name: sha for name, sha in manifest.files.items() if name.startswith(MODEL)})


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _refusal(path: Location, cause: str) -> InputError:
    return InputError(f"{path} {cause}. Copy the run again, or train a new one.")
