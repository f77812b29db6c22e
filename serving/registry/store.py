"""A store: numbered copies of bundles, and one small file that says which of them is live."""

import json
import os
import shutil
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

from recsys.errors import InputError
from recsys.schema import Record
from recsys.serving.bundle.manifest import MANIFEST, Manifest, read_manifest
from recsys.storage import LOCK, is_draft, replacing, sole_writer, sweep, sync, writing_to

FORMAT = 1
STATE, VERSIONS = "store.json", "versions"
PATIENCE = 600
"""Seconds that a writer waits for another."""

Gate = Callable[[Manifest, Manifest | None], object]
"""Sees the new manifest and the live one, and raises to refuse."""


class Version(Record):
    """One bundle in a store."""

    number: int
    model: str
    """The `version` of its manifest."""
    published: str


class State(Record):
    """The content of `store.json`."""

    format: int = FORMAT
    versions: tuple[Version, ...] = ()
    """Oldest first. The last is live, and `rollback` goes to the one before it."""
    issued: int = 0
    """The highest number so far. None is used twice."""


def read_state(store: Path) -> State:
    try:
        content = json.loads((store / STATE).read_bytes())
        found = int(content["format"])
        if found <= FORMAT:
            return State.model_validate(content)
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(
            f"{store} is not a store: it has no {STATE}. `recsys publish RUN STORE` makes one."
        ) from None
    except (OSError, ValueError, KeyError, TypeError):
        raise InputError(
            f"The store {store} is damaged: {STATE} cannot be read. Publish to a new store; "
            f"each folder in {store / VERSIONS} is a bundle."
        ) from None
    raise InputError(
        f"The store {store} has format {found}, which is newer than this release reads "
        f"({FORMAT}). Upgrade recsys."
    )


def folder_of(store: Path, number: int) -> Path:
    return store / VERSIONS / f"{number:06d}"


def live_bundle(store: Path) -> Path:
    versions = read_state(store).versions
    if not versions:
        raise InputError(f"The store {store} is empty. Fill it with `recsys publish RUN {store}`.")
    return folder_of(store, versions[-1].number)


def publish(bundle: Path, store: Path, gate: Gate | None, keep: int) -> Version:
    """Make a copy of `bundle` the live version, and keep the latest `keep` versions."""
    manifest = read_manifest(bundle)
    if gate is not None and not (store / STATE).exists():
        gate(manifest, None)
    with writing_to(store):
        _claim(store)
        with sole_writer(store, PATIENCE):
            if not (store / STATE).exists():
                _write_state(store, State())
            state = read_state(store)
            if gate is not None:
                gate(manifest, _live_manifest(store) if state.versions else None)
            return _append(store, state, bundle, manifest, keep)


def rollback(store: Path) -> tuple[Version, Version]:
    """Go back one version. Returns the version that was live, and the one that is now."""
    read_state(store)
    with writing_to(store), sole_writer(store, PATIENCE):
        state = read_state(store)
        if len(state.versions) < 2:
            raise InputError(
                f"The store {store} has no earlier version to go back to. Publish another run."
            )
        read_manifest(folder_of(store, state.versions[-2].number))
        _write_state(store, state.model_copy(update={"versions": state.versions[:-1]}))
        return state.versions[-1], state.versions[-2]


def _claim(store: Path) -> None:
    store.mkdir(parents=True, exist_ok=True)
    names = [path.name for path in store.iterdir() if path.name != LOCK and not is_draft(path)]
    if STATE not in names and set(names) - {"lost+found"}:
        raise InputError(
            f"{store} is not a store, and holds other files. Name a new or empty folder."
        )


def _live_manifest(store: Path) -> Manifest:
    try:
        return read_manifest(live_bundle(store), verify=False)
    except InputError as error:
        raise InputError(
            f"The gate cannot compare with the live version; --force skips it. {error}"
        ) from None


def _append(store: Path, state: State, bundle: Path, manifest: Manifest, keep: int) -> Version:
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    version = Version(number=state.issued + 1, model=manifest.version, published=now)
    _copy(bundle, manifest, folder_of(store, version.number))
    state = State(versions=(*state.versions, version)[-keep:], issued=version.number)
    _write_state(store, state)
    _prune(store, state)
    return version


def _copy(bundle: Path, manifest: Manifest, target: Path) -> None:
    """Nobody reads `target` until the state names it, so a killed copy does no harm."""
    shutil.rmtree(target, ignore_errors=True)
    try:
        for name in (*manifest.files, MANIFEST):
            if not Path(os.path.normpath(target / name)).is_relative_to(os.path.normpath(target)):
                raise InputError(f"The bundle {bundle} names a file outside itself. Train again.")
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(bundle / name, target / name)
        for path in (*target.rglob("*"), target, target.parent):
            sync(path)
        if read_manifest(target) != manifest:
            raise InputError(f"The bundle {bundle} changed while it was copied. Publish it again.")
    except BaseException:
        shutil.rmtree(target, ignore_errors=True)
        raise


def _write_state(store: Path, state: State) -> None:
    sweep(store, STATE)
    with replacing(store / STATE) as file:
        file.write(state.model_dump_json(indent=2).encode() + b"\n")


def _prune(store: Path, state: State) -> None:
    kept = {folder_of(store, version.number) for version in state.versions}
    for folder in set((store / VERSIONS).glob("[0-9]" * 6)) - kept:
        shutil.rmtree(folder, ignore_errors=True)
