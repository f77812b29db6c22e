"""Puts what Beam's workers need where they can reach it. They never connect to a database."""

import argparse
import secrets
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from recsys.errors import RecsysError
from recsys.serving.batch.output import beside, input_files
from recsys.serving.batch.plan import JobSpec
from recsys.storage import (
    DatabaseTable,
    Location,
    Place,
    parse_location,
    parse_place,
    remove,
    replacing,
    sole_writer,
    writing_to,
)


@contextmanager
def staged(
    spec: JobSpec, out: Place | None, flags: Sequence[str]
) -> Iterator[tuple[JobSpec, Location | None]]:
    """The job with a Parquet copy in place of each table, and a folder for passing parts.

    So all workers see a table as of one moment, and no password becomes part of the pipeline.
    The folder is None if `out` is a path, in or beside which the parts then go.
    """
    places = {name: parse_place(path) for name, path in input_files(spec).items()}
    tables = {name: place for name, place in places.items() if isinstance(place, DatabaseTable)}
    with ExitStack() as stack:
        if isinstance(out, Location):
            shared, folder = None, beside(out.absolute(), "inputs")
        else:
            temporary = _temporary_folder(flags, stack)
            shared, folder = temporary / "parts", temporary / "inputs"
        yield with_files(spec, _copies(tables, folder, stack) if tables else {}), shared


def with_files(spec: JobSpec, files: Mapping[str, Any]) -> JobSpec:
    """`files` has keys like those of `input_files`."""
    paths = {name: path for name, path in files.items() if name != "id_file"}
    id_file = files.get("id_file", spec.id_file)
    return replace(spec, paths=replace(spec.paths, **paths), id_file=id_file)


def _temporary_folder(flags: Sequence[str], stack: ExitStack) -> Location:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--temp_location", nargs="?")
    if given := parser.parse_known_args(flags)[0].temp_location:
        folder = parse_location(given).absolute() / f"recsys-{secrets.token_hex(8)}"
        stack.callback(_discard, folder)
        return folder
    return Path(stack.enter_context(tempfile.TemporaryDirectory()))


def _copies(
    tables: Mapping[str, DatabaseTable], folder: Location, stack: ExitStack
) -> dict[str, str]:
    from recsys.storage.postgres import notices_of, read_table

    paths = {name: folder / f"{name}.parquet" for name in tables}
    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
        stack.enter_context(sole_writer(folder))
        stack.callback(_discard, folder)
        for name, table in tables.items():
            with (
                read_table(table) as rows,
                replacing(paths[name]) as file,
                pq.ParquetWriter(file, rows.schema) as writer,
            ):
                for batch in rows:
                    writer.write_batch(batch)
            for notice in notices_of(table):
                warnings.warn(notice, stacklevel=1)
    return {name: str(path) for name, path in paths.items()}


def _discard(folder: Location) -> None:
    with suppress(OSError, RecsysError):
        remove(folder)
