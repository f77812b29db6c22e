"""A bundle's table of contents. Reading and checking it needs no TensorFlow."""

import hashlib
import json
import time
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Any, Literal

from pydantic import Field, ValidationError

from recsys import migrate
from recsys.data.requests import with_embedding
from recsys.data.tasks import Objective, Tasks
from recsys.errors import InputError, RecsysError
from recsys.ingest.infer.event_names import event_key
from recsys.plan import AudienceModel, Placement, RankingPlan
from recsys.schema import Feature, Record, Schema
from recsys.storage import Location

FORMAT = 3
MANIFEST = "manifest.json"
MODEL, ITEMS, USERS, COUNTS = "model", "items.parquet", "users.parquet", "counts.npz"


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
    history: int
    """The most events of one user that the model reads."""
    plans: dict[str, RankingPlan]
    """By the name of the signature that ranks."""
    served: dict[str, str] = Field(default_factory=dict)
    """What validation chose for each placement: `ranker`, `blend` or a scorer."""
    window: int | None = None
    """Microseconds in a window. None in a log without times, and in format 1."""
    horizon: int | None = None
    """How far ahead the lists should be right, in microseconds."""
    half_lives: dict[str, float] = Field(default_factory=dict)
    """Of the decayed counts, in windows, in the order of their columns."""
    by_session: bool = False
    """Whether users do not return, so that the model is judged on sessions from their start."""
    temperature: float = 0.1
    """The towers' product over this is a logit."""
    audience: AudienceModel | None = None
    user_embedding: int = 0
    """How many numbers the query tower has learned for each user's id."""
    tasks: Tasks = Tasks()

    def objective(self, name: str | None = None) -> Objective:
        """That of this name, or the run's own."""
        if name is not None:
            return self.tasks.objective(event_key(name))
        return self.tasks.own(self.repeats)

    def served_for(self, placement: Placement) -> str:
        return self.served.get(placement) or self.served.get("recommend", "ranker")


class Manifest(Record):
    """All that a bundle says about itself."""

    format: int = FORMAT
    version: str
    """Names this model: a hash of its files."""
    created: str
    recsys: str
    data: Schema
    serving: ServingConfig = Field(alias="behaviour")
    index: IndexInfo
    metrics: dict[str, Any]
    """`data`, `systems`, `comparison`, `verdict` and `served`, as in the run's `metrics.json`."""
    files: dict[str, str]
    """Each file's SHA-256."""

    @property
    def user_features(self) -> tuple[Feature, ...]:
        """Those that `users.parquet` holds, and that the model is given with each request."""
        return with_embedding(self.data.user_features, self.serving.user_embedding)

    def require(self, *abilities: str | None) -> None:
        """Refuse what a bundle of format 1 has no model for."""
        if self.format < 2 and (needed := next(filter(None, abilities), None)):
            raise InputError(
                f"This bundle is of an earlier release, and cannot answer `{needed}`. "
                "Train it again with this release."
            )


def checksums(bundle: Path) -> dict[str, str]:
    files = sorted(path for path in bundle.rglob("*") if path.is_file())
    return {path.relative_to(bundle).as_posix(): _sha256(path) for path in files}


def write_manifest(bundle: Path, manifest: Manifest) -> None:
    content = manifest.model_dump(mode="json", by_alias=True)
    text = json.dumps(content | {"checksum": digest(content)}, indent=2)
    (bundle / MANIFEST).write_text(text + "\n", encoding="utf-8")


def read_manifest(
    folder: Location, *, verify: bool = True, origin: Location | None = None
) -> Manifest:
    """Read the manifest, and refuse a bundle that is newer, incomplete or damaged.

    If `folder` is a copy, messages name its `origin`.
    """
    bundle = origin or folder
    try:
        content = json.loads(text := (folder / MANIFEST).read_bytes())
        found = int(content["format"])
    except RecsysError:
        raise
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
        manifest = Manifest.model_validate(migrate.manifest(content))
    except (ValidationError, KeyError, TypeError, AttributeError):
        raise _refusal(bundle, f"is damaged: {MANIFEST} has unexpected content") from None
    if any(name.startswith("/") or ".." in PurePosixPath(name).parts for name in manifest.files):
        raise _refusal(bundle, "names a file outside itself")
    for name, checksum in manifest.files.items() if verify else ():
        if not (folder / name).is_file():
            raise _refusal(bundle, f"is incomplete: {name} is missing")
        if _sha256(folder / name) != checksum:
            if (folder / MANIFEST).read_bytes() != text:  # Users were erased meanwhile.
                return read_manifest(folder, origin=origin)
            raise _refusal(bundle, f"is damaged: {name} does not match its checksum")
    return manifest


def digest(content: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _sha256(path: Location) -> str:
    """A local file is read again only if it was touched, so a second check costs nothing."""
    # Within one tick of the file system's clock, a change would leave the times as they are.
    if isinstance(path, Path) and time.time() - (status := path.stat()).st_ctime > 2:
        return _hashed(path.absolute(), (status.st_dev, status.st_ino, status.st_ctime_ns))
    return _hashed.__wrapped__(path, None)


@lru_cache(maxsize=256)
def _hashed(path: Location, stamp: object) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _refusal(bundle: Location, cause: str) -> InputError:
    return InputError(f"The bundle {bundle} {cause}. Copy it again from its run, or train again.")
