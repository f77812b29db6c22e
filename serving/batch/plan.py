"""What a batch job is to do: whose lists, in which numbered parts. Needs no TensorFlow."""

import threading
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from recsys.data.dataset import Attributes
from recsys.errors import InputError
from recsys.ingest.read import normalize_ids, read_ids, read_pairs
from recsys.ingest.summary import digest, fingerprint
from recsys.messages import listing
from recsys.serving.bundle.forgotten import Forgotten
from recsys.serving.bundle.manifest import USERS
from recsys.serving.engine.arms import Arm, Experiment
from recsys.serving.engine.fixed_lists import FixedLists
from recsys.serving.engine.inputs import InputPaths, Inputs
from recsys.serving.engine.raw_requests import RawRequests, RequestSource, rules_for
from recsys.serving.engine.rules import ListOptions, Rules, check_count
from recsys.serving.engine.user_items import ItemsByUser, PairTables

PART_LISTS, PART_ROWS = 4096, 400_000
"""Unless told otherwise, a part has at most this many lists, and about this many rows."""
SORTED_FROM = 10_000
"""More named users than this are served in order of id, which reads each history only once.

More requests than this are served in order of time, which takes each step's counts only once.
"""


Command = Literal["recommend", "similar", "together", "trending", "audience"]
_PAIR_FLAGS = {"cart": "--cart", "candidates": "--candidates", "exclude": "--exclude-pairs"}
_FIRST_RULES = ("seen", "where", "max_per", "stage", "exact")
"""Every part names these. It names later options only if they are used, so old parts resume."""


@dataclass(frozen=True)
class JobSpec:
    """The options of a command that makes lists. Small enough to send to another machine."""

    paths: InputPaths
    command: Command = "recommend"
    options: ListOptions = field(default_factory=ListOptions)
    rules: Rules = field(default_factory=Rules)
    ids: tuple[str, ...] = ()
    id_file: str | None = None
    part_size: int | None = None
    experiment: Experiment | None = None
    context: Mapping[str, str] = field(default_factory=dict)
    at: str | None = None
    """These two hold for every request."""
    first_requests: int | None = None
    """Only so many of `paths.requests` get a list."""

    def __post_init__(self) -> None:
        if self.part_size is not None:
            check_count("--part-size", self.part_size)
        if self.paths.requests is not None and not self.is_for_all:
            raise InputError("--requests says who gets a list. Leave out --user and --user-ids.")

    @property
    def role(self) -> str:
        """What each list is for."""
        asker = "user" if self.paths.requests is None else "request"
        return {"recommend": asker, "trending": "list"}.get(self.command, "item")

    @property
    def is_for_all(self) -> bool:
        return not self.ids and self.id_file is None

    @property
    def is_for_known_users(self) -> bool:
        """Whether the model says who gets a list, and no option or file."""
        is_asked = self.paths.cart or self.paths.candidates or self.paths.requests
        return self.command == "recommend" and self.is_for_all and not is_asked


class Plan:
    """A job spec with its files read and its options checked. Safe to share between threads."""

    def __init__(self, spec: JobSpec, inputs: Inputs | None = None) -> None:
        self.spec, paths = spec, spec.paths
        self.inputs = inputs or Inputs.read(paths)
        self.inputs.manifest.require(
            "together" if spec.command == "together" else None,
            "--cart" if paths.cart else None,
            "--explain" if spec.options.explain else None,
        )
        self.inputs.check(spec.rules, spec.options)
        excluded = self._normalized(spec.options.exclude, "item").to_pylist()
        self.options = replace(spec.options, exclude=tuple(excluded))
        self._remarks: list[str] = []
        self.pairs = PairTables(
            *map(self._pairs, (paths.cart, paths.candidates, paths.exclude_pairs))
        )
        manifest = self.inputs.manifest
        self._source = RequestSource(manifest, self.pairs, spec.context, spec.at, "--at")
        self.file = None if paths.requests is None else self._read_requests(paths.requests)
        self.rules = rules_for(spec.rules, self.file, manifest)
        arms = spec.experiment.arms if spec.experiment else ()
        self.arms = {arm: self._source_of(arm) for arm in arms}
        self._owners = self._find_owners()
        self.lists = len(self._owners)
        longest = max(1, min(spec.options.depth(), len(self.inputs.listed_ids)))
        self.part_size = spec.part_size or max(1, min(PART_LISTS, PART_ROWS // longest))
        if spec.command == "audience":
            self.part_size = max(1, self.lists)  # Each part would read all users again.
        # Even a job without users writes one part, so that its reader finds the columns.
        self.parts = max(1, -(-self.lists // self.part_size))

    @property
    def k(self) -> int | None:
        """None if lists are as long as their candidates."""
        has_candidates = self.spec.paths.candidates or (self.file and self.file.items.candidates)
        return None if self.options.k is None and has_candidates else self.options.depth()

    def requests(self, part: int, ids: pa.Array) -> RawRequests:
        """Those of a part, whose users have these `ids`."""
        if self.file is None:
            return self._source.of_users(ids)
        return self.file.take(part * self.part_size + np.arange(len(ids)))

    def ids(self, part: int) -> pa.Array:
        return self._owners.slice(part * self.part_size, self.part_size)

    def concerns(self, part: int, users: Forgotten) -> bool:
        """Whether a part may hold one of these users."""
        if not users or self.spec.command != "recommend":
            return bool(users) and self.spec.command == "audience"
        return bool(users.has(self.ids(part)).any())

    def first_ids(self, count: int) -> list[str]:
        return self._owners.slice(0, count).to_pylist()

    def notices(self) -> list[str]:
        named = {"--exclude": pa.array(self.options.exclude, pa.string())}
        named |= {_PAIR_FLAGS[name]: t.items.flatten() for name, t in self.pairs.given.items()}
        told = [
            f"{flag} names unknown items: {listing(unknown)}."
            for flag, ids in named.items()
            if (unknown := pc.unique(ids.filter(self.inputs.unknown(ids))).to_pylist())
        ]
        times = (self.file.context if self.file else self._source.shared).time
        read = self.inputs.notices([self.rules], is_timed=times is not None)
        return read + self._remarks + self._source.notices + told

    @cached_property
    def identity(self) -> dict[str, Any]:
        """All that decides what a part holds. Files count by their content."""
        spec, inputs, plain = self.spec, self.inputs, asdict(Rules())
        rules = {n: v for n, v in asdict(self.rules).items() if n in _FIRST_RULES or v != plain[n]}
        named = None if spec.is_for_all else _hash(pa.table([self._owners.others], ["id"]))
        more: dict[str, Any] = {
            "--with": list(spec.options.columns),
            "--explain": spec.options.explain,
        }
        more |= {"--refresh-counts": inputs.counts_events} | {
            _PAIR_FLAGS[name]: _hash(table.pairs()) for name, table in self.pairs.given.items()
        }
        shared = self._source.shared
        more["--at"] = None if shared.time is None else shared.time.tolist()
        more["--context"] = None if shared.codes is None else shared.codes.tolist()
        more["--requests"] = None if self.file is None else _requests_hash(self.file)
        more["--arm"] = {arm.name: [str(arm.percent), self._version_of(arm)] for arm in self.arms}
        return {
            "model": inputs.manifest.version,
            "command": spec.command,
            "ids": named,
            "-k": self.k,
            "--events": None if inputs.events is None else digest(inputs.events),
            "--items": None if inputs.current_items is None else _hash(inputs.current_items),
            "--exclude": sorted(self.options.exclude),
            "--part-size": self.part_size,
            **{f"--{name.replace('_', '-')}": value for name, value in rules.items()},
            **{flag: value for flag, value in more.items() if value},
        }

    def _source_of(self, arm: Arm) -> "Plan | FixedLists":
        if not arm.is_model:
            return FixedLists(arm.source, self.inputs)
        if arm.source == self.spec.paths.run:
            return self
        paths = replace(self.spec.paths, run=arm.source)
        return Plan(replace(self.spec, paths=paths, experiment=None))

    def _version_of(self, arm: Arm) -> str:
        source = self.arms[arm]
        return (
            source.inputs.manifest.version
            if isinstance(source, Plan)
            else _hash(source.lists.pairs())
        )

    def _pairs(self, path: str | None) -> ItemsByUser | None:
        if path is None:
            return None
        return ItemsByUser.of_pairs(*read_pairs(path, self.inputs.manifest.data, self._remarks))

    def _read_requests(self, path: str) -> RawRequests:
        file = self._source.read(path, self.options)
        order = np.arange(len(file))[: self.spec.first_requests]
        if file.context.time is not None and len(order) > SORTED_FROM:
            order = np.argsort(file.context.time, kind="stable")
        return file.take(order)

    def _find_owners(self) -> "_OwnerIds":
        inputs, spec = self.inputs, self.spec
        if self.file is not None:
            return _OwnerIds(self.file.user_ids)
        if spec.command == "trending":
            return _OwnerIds(pa.array([""]))
        if not spec.is_for_all:
            return _OwnerIds(self._named())
        if spec.role == "item":
            return _OwnerIds(inputs.listed_ids)
        if (asking := self.pairs.user_ids) is not None:
            return _OwnerIds(asking.sort() if len(asking) > SORTED_FROM else asking)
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


def _requests_hash(file: RawRequests) -> str:
    time, codes = file.context.time, file.context.codes
    columns = {"request": file.request_ids, "user": file.user_ids, "time": time}
    if (candidates := file.items.candidates) is not None:
        columns["candidates"] = candidates.cast(pa.list_(pa.string()))
    columns |= {} if codes is None else {str(n): each for n, each in enumerate(codes.T)}
    return _hash(pa.table({name: each for name, each in columns.items() if each is not None}))


def _is_unicode(text: str) -> bool:
    return text.encode(errors="replace").decode() == text
