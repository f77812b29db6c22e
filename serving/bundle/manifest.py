"""A bundle's table of contents. Reading and checking it needs no TensorFlow."""

import hashlib
import json
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError

from recsys.errors import InputError
from recsys.schema import Record, Schema

FORMAT = 1
MANIFEST = "manifest.json"
MODEL, ITEMS, USERS = "model", "items.parquet", "users.parquet"


class IndexInfo(Record):
    """The index, and what was measured of it against exact search."""

    kind: Literal["scann", "exact"]
    partitioned: bool
    recall: float
    target: float
    neighbours: int
    queries: int
    leaves: int | None = None
    leaves_searched: int | None = None


class ServingConfig(Record):
    """What serving must know of the model to make a list."""

    repeats: bool
    """Whether people come back to items, which decides `--seen auto`."""
    end: int | None
    """The time of the last event, in microseconds since 1970; None in a log without times."""
    retrieved: int
    trending: int
    popular: int
    """How many candidates come from each of these three sources."""
    history: int
    """The most events of one user that the model reads."""


class Manifest(Record):
    """All that a bundle says about itself."""

    format: int = FORMAT
    version: str
    """Names this model: a hash of its files."""
    created: str
    recsys: str
    data: Schema
    behaviour: ServingConfig
    index: IndexInfo
    metrics: dict[str, Any]
    """`data`, `systems`, `comparison`, `verdict` and `served`, as in the run's `metrics.json`."""
    files: dict[str, str]
    """Each file's SHA-256."""


def checksums(bundle: Path) -> dict[str, str]:
    files = sorted(path for path in bundle.rglob("*") if path.is_file())
    return {path.relative_to(bundle).as_posix(): _sha256(path) for path in files}


def write_manifest(bundle: Path, manifest: Manifest) -> None:
    content = manifest.model_dump(mode="json")
    text = json.dumps(content | {"checksum": digest(content)}, indent=2)
    (bundle / MANIFEST).write_text(text + "\n", encoding="utf-8")


def read_manifest(bundle: Path, *, verify: bool = True) -> Manifest:
    """Read the manifest, and refuse a bundle that is newer, incomplete or damaged."""
    try:
        content = json.loads((bundle / MANIFEST).read_bytes())
        found = int(content["format"])
    except FileNotFoundError:
        raise _refusal(bundle, f"is incomplete: {MANIFEST} is missing") from None
    except (OSError, ValueError, KeyError, TypeError):
        raise _refusal(bundle, f"is damaged: {MANIFEST} cannot be read") from None
    if found > FORMAT:
        raise InputError(
            f"The bundle {bundle} has format {found}, which is newer than this release reads "
            f"({FORMAT}). Upgrade recsys."
        )
    if content.pop("checksum", None) != digest(content):
        raise _refusal(bundle, f"is damaged: {MANIFEST} does not match its checksum")
    try:
        manifest = Manifest.model_validate(content)
    except ValidationError:
        raise _refusal(bundle, f"is damaged: {MANIFEST} has unexpected content") from None
    for name, checksum in manifest.files.items() if verify else ():
        if not (bundle / name).is_file():
            raise _refusal(bundle, f"is incomplete: {name} is missing")
        if _sha256(bundle / name) != checksum:
            raise _refusal(bundle, f"is damaged: {name} does not match its checksum")
    return manifest


def digest(content: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _refusal(bundle: Path, cause: str) -> InputError:
    return InputError(f"The bundle {bundle} {cause}. Copy it again from its run, or train again.")
