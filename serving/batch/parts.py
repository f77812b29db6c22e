"""A folder of Parquet parts. Each part names the job that made it, so jobs never get mixed."""

import io
import json
import re
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import pyarrow as pa
import pyarrow.parquet as pq

from recsys.errors import InputError, RecsysError
from recsys.serving.batch.formats import write_parquet
from recsys.serving.batch.stats import JobStats
from recsys.storage import (
    Location,
    ObjectPath,
    move,
    replacing,
    sole_writer,
    sweep,
    sync,
    writing_to,
)

FORMAT = 1
SUCCESS = "_SUCCESS"
REQUESTS_AT_ONCE = 8
_KEY = b"recsys"
_PART, _STAGED = re.compile(r"part-(\d{6,})\.parquet"), re.compile(r"\.part-(\d{6,})\.next")


@dataclass(frozen=True)
class _PartMetadata:
    """What a part says of itself."""

    job: dict[str, Any]
    stats: JobStats


@dataclass(frozen=True)
class PartFolder:
    """One job's parts in a folder."""

    folder: Location
    job: dict[str, Any]
    count: int
    staged: bool = False
    """New parts stay hidden until all are there, because another job's are in their place."""

    @contextmanager
    def opened(self, *, overwrite: bool = False) -> Iterator[Self]:
        """Lock the folder. When the block ends without an error, mark it as complete."""
        with writing_to(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
            self._others()
            with sole_writer(self.folder) as confirm:
                parts = self._prepared(overwrite)
                yield parts
                confirm()
                parts._finish()

    def path(self, number: int) -> Location:
        return self.folder / f".part-{number:06d}.next" if self.staged else self._final(number)

    def done(self) -> dict[int, JobStats]:
        """The job's parts that are there and whole."""
        present = set(self.folder.iterdir())
        numbers = [number for number in range(self.count) if self.path(number) in present]
        labels = dict(zip(numbers, _labels(map(self.path, numbers)).values(), strict=True))
        return {n: label.stats for n, label in labels.items() if label and label.job == self.job}

    def write(self, number: int, table: pa.Table, stats: JobStats) -> None:
        label = json.dumps({"format": FORMAT, "job": self.job, "tally": asdict(stats)})
        with writing_to(self.folder), replacing(self.path(number)) as file:
            write_parquet(file, [table.replace_schema_metadata({_KEY: label})])

    def read(self, number: int) -> pa.Table:
        with self.path(number).open("rb") as file:
            return pq.ParquetFile(file).read(use_threads=False).replace_schema_metadata(None)

    def _final(self, number: int) -> Location:
        return self.folder / f"part-{number:06d}.parquet"

    def _named(self, pattern: re.Pattern[str]) -> dict[int, Location]:
        found = ((pattern.fullmatch(path.name), path) for path in self.folder.iterdir())
        return {int(match[1]): path for match, path in found if match}

    def _others(self) -> list[dict[str, Any]]:
        """The jobs of the parts that are not this job's. Refuses a folder with foreign files."""
        labels = _labels(self._named(_PART).values())
        # Among readable parts of ours, an unreadable one is a damaged one, to be made again.
        ours = labels if any(labels.values()) else {}
        entries: list[Location] = [*self.folder.iterdir()]
        for path in sorted(entries, key=str):
            is_ours = path in ours and (labels[path] is not None or _metadata(path) is None)
            if not is_ours and path.name[0] not in "._" and path.name != "lost+found":
                raise InputError(
                    f"{self.folder} holds {path.name!r}, which is no part written by recsys. "
                    "Name a new or empty folder, or a file that ends in .csv, .parquet or .jsonl."
                )
        return [label.job for label in labels.values() if label and label.job != self.job]

    def _prepared(self, overwrite: bool) -> Self:
        others = self._others()
        if others and not overwrite:
            differing = [name for name, value in self.job.items() if others[0].get(name) != value]
            raise InputError(
                f"{self.folder} holds parts that were made with a different model or options "
                f"({', '.join(differing)}), which cannot be mixed with these. "
                "Name another folder, or replace them with --overwrite."
            )
        sweep(self.folder, "part-")
        sweep(self.folder, ".part-")
        if others:
            return replace(self, staged=True)
        self._promote_staged()
        if len(self.done()) < self.count:
            (self.folder / SUCCESS).unlink(missing_ok=True)
        return self

    def _promote_staged(self) -> None:
        for number, path in self._named(_STAGED).items():
            label = _label(path)
            if label and label.job == self.job:
                move(path, self._final(number))
            else:
                path.unlink()

    def _finish(self) -> None:
        if missing := self.count - len(self.done()):
            raise RecsysError(
                f"{missing:,} of {self.count:,} parts did not arrive in {self.folder}. Check that "
                "all workers share this folder, or name one in an object store, and run the "
                "command again to go on."
            )
        if self.staged:
            (self.folder / SUCCESS).unlink(missing_ok=True)
            for path in self._named(_PART).values():
                path.unlink()
            self._promote_staged()
        for number, path in self._named(_PART).items():
            if number >= self.count:
                path.unlink()
        sync(self.folder)
        (self.folder / SUCCESS).write_bytes(b"")


def _metadata(path: Location) -> dict[bytes, bytes] | None:
    """None for what is no whole Parquet file."""
    try:
        source = _footer(path) if isinstance(path, ObjectPath) else path
        return pq.read_metadata(source).metadata or {}
    except (OSError, pa.ArrowException):
        return None


def _footer(path: ObjectPath) -> io.BytesIO:
    """Only the end of a part is fetched. Its last bytes give the length of its metadata."""
    if (size := path.size()) < 12:
        return io.BytesIO()
    end = path.read_bytes(max(0, size - 2**14))
    needed = int.from_bytes(end[-8:-4], "little") + 8
    return io.BytesIO(path.read_bytes(size - needed) if len(end) < needed <= size else end)


def _labels(paths: Iterable[Location]) -> dict[Location, _PartMetadata | None]:
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        return dict(pool.map(lambda path: (path, _label(path)), paths))


def _label(path: Location) -> _PartMetadata | None:
    metadata = _metadata(path) or {}
    try:
        content = json.loads(metadata[_KEY])
        if content["format"] <= FORMAT:
            return _PartMetadata(content["job"], JobStats(**content["tally"]))
    except (KeyError, TypeError, ValueError):
        return None
    raise InputError(
        f"{path} has format {content['format']}, which is newer than this release reads "
        f"({FORMAT}). Upgrade recsys, or name another folder."
    )
