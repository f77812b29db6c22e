"""What a batch job is to do: whose lists, in which numbered parts. Needs no TensorFlow."""

import threading
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from recsys.data.dataset import Attributes
from recsys.data.ingest.read import normalize_ids, read_ids
from recsys.data.ingest.summary import digest, fingerprint
from recsys.errors import InputError
from recsys.messages import listing
from recsys.serving.bundle.manifest import USERS
from recsys.serving.engine.inputs import InputPaths, Inputs
from recsys.serving.engine.rules import Rules, check_count

PART_LISTS, PART_ROWS = 4096, 400_000
"""Unless told otherwise, a part has at most this many lists, and about this many rows."""
SORTED_FROM = 10_000
"""More named users than this are served in order of id, which reads each history only once."""


@dataclass(frozen=True)
class JobSpec:
    """The options of `recommend` or `similar`. Small enough to send to another machine."""

    paths: InputPaths
    role: Literal["user", "item"] = "user"
    """Who gets lists: users get recommendations, items get similar items."""
    k: int = 10
    rules: Rules = field(default_factory=Rules)
    ids: tuple[str, ...] = ()
    id_file: str | None = None
    exclude: tuple[str, ...] = ()
    part_size: int | None = None

    def __post_init__(self) -> None:
        check_count("-k", self.k)
        if self.part_size is not None:
            check_count("--part-size", self.part_size)

    @property
    def is_for_all(self) -> bool:
        return not self.ids and self.id_file is None


class Plan:
    """A job spec with its files read and its options checked. Safe to share between threads."""

    def __init__(self, spec: JobSpec, inputs: Inputs | None = None) -> None:
        self.spec = spec
        self.inputs = inputs or Inputs.read(spec.paths)
        self.inputs.check(spec.rules)
        self.exclude: list[str] = self._normalized(spec.exclude, "item").to_pylist()
        self._owners = self._find_owners()
        self.lists = len(self._owners)
        longest = max(1, min(spec.k, len(self.inputs.listed_ids)))
        self.part_size = spec.part_size or max(1, min(PART_LISTS, PART_ROWS // longest))
        # Even a job without users writes one part, so that its reader finds the columns.
        self.parts = max(1, -(-self.lists // self.part_size))

    def ids(self, part: int) -> pa.Array:
        return self._owners.slice(part * self.part_size, self.part_size)

    def first_ids(self, count: int) -> list[str]:
        return self._owners.slice(0, count).to_pylist()

    def notices(self) -> list[str]:
        excluded = pa.array(self.exclude, pa.string())
        unknown = excluded.filter(self.inputs.unknown(excluded)).to_pylist()
        told = [f"--exclude names unknown items: {listing(unknown)}."] if unknown else []
        return self.inputs.notices() + told

    @cached_property
    def identity(self) -> dict[str, Any]:
        """All that decides what a part holds. Files count by their content."""
        spec, inputs = self.spec, self.inputs
        rules = asdict(spec.rules) | {"max_per": dict(spec.rules.max_per)}
        named = None if spec.is_for_all else _hash(pa.table([self._owners.others], ["id"]))
        return {
            "model": inputs.manifest.version,
            "command": "recommend" if spec.role == "user" else "similar",
            "ids": named,
            "-k": spec.k,
            "--events": None if inputs.events is None else digest(inputs.events),
            "--items": None if inputs.current_items is None else _hash(inputs.current_items),
            "--exclude": sorted(self.exclude),
            "--part-size": self.part_size,
        } | {f"--{name.replace('_', '-')}": value for name, value in rules.items()}

    def _find_owners(self) -> "_OwnerIds":
        inputs, spec = self.inputs, self.spec
        if not spec.is_for_all:
            return _OwnerIds(self._named())
        if spec.role == "item":
            return _OwnerIds(inputs.listed_ids)
        fresh = pa.array([], pa.string()) if inputs.events is None else inputs.events.user_ids
        return _OwnerIds(fresh, inputs.folder / USERS)

    def _named(self) -> pa.Array:
        spec = self.spec
        ids = self._normalized(spec.ids, spec.role)
        if spec.id_file is not None:
            listed = read_ids(spec.id_file, self.inputs.manifest.data, spec.role)
            ids = pc.unique(pa.concat_arrays([ids, listed]))
        if spec.role == "user":
            return ids.sort() if len(ids) > SORTED_FROM else ids
        if unknown := ids.filter(self.inputs.unknown(ids)).to_pylist():
            raise InputError(
                f"The model does not know the item {listing(unknown)}. "
                "Check the id, or give a catalogue that lists it as --items."
            )
        return ids

    def _normalized(self, texts: tuple[str, ...], role: str) -> pa.Array:
        """Ids from the command line, read as those of a file are."""
        if not all(text.strip() and _is_unicode(text) for text in texts):
            raise InputError(f"A given {role} id is empty or not UTF-8. Correct it.")
        given = pa.array(texts, pa.string())
        return pc.unique(pc.coalesce(normalize_ids(given, self.inputs.manifest.data, role), given))


class _OwnerIds:
    """The ids of a bundle's user file, which stay on disk, followed by others."""

    def __init__(self, others: pa.Array, users: Path | None = None) -> None:
        self._lock = threading.Lock()
        self._starts = np.zeros(1, np.int64)
        if users is not None:
            self._file = pq.ParquetFile(users)
            groups = range(self._file.num_row_groups)
            sizes = [self._file.metadata.row_group(group).num_rows for group in groups]
            self._starts = np.cumsum([0, *sizes])
            for group in groups if len(others) else ():
                others = others.filter(pc.invert(pc.is_in(others, self._group(group))))
        self.others = others

    def __len__(self) -> int:
        return int(self._starts[-1]) + len(self.others)

    def slice(self, start: int, length: int) -> pa.Array:
        pieces = [pa.array([], pa.string())]
        for group, first in enumerate(self._starts.tolist()):
            is_last = group == len(self._starts) - 1
            if first < start + length and (is_last or self._starts[group + 1] > start):
                ids = self.others if is_last else self._group(group)
                pieces.append(ids[max(0, start - first) : start + length - first])
        return pa.concat_arrays(pieces)

    def _group(self, group: int) -> pa.Array:
        with self._lock:
            table = self._file.read_row_group(group, ["user_id"], use_threads=False)
        return table.column(0).combine_chunks()


def _hash(table: pa.Table) -> str:
    return fingerprint("", Attributes(table, table.select([]), np.empty(0, bool)))


def _is_unicode(text: str) -> bool:
    return text.encode(errors="replace").decode() == text
