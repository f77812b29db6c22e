"""A run's folder: who may write to it, and how a new run takes the place of an old one."""

import json
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from recsys import migrate
from recsys.errors import InputError, RecsysError
from recsys.messages import differences
from recsys.serving.bundle.forgotten import Forgotten
from recsys.serving.registry.locate import BUNDLE, RUN_MARKER
from recsys.serving.registry.locate import NEXT as NEXT
from recsys.storage import (
    LOCK,
    BusyError,
    Location,
    ObjectPath,
    copy_file,
    files_in,
    is_draft,
    mirror,
    remove,
    replacing,
    sole_writer,
    sweep,
)

FORMAT = 1
MARKER, CHECKPOINTS, LOGS, STATE = RUN_MARKER, "checkpoints", "logs", "training_state"
EVENTS = f"{STATE}/events"
RESULTS = (LOGS, "config.toml", "rejected.csv", "report.html", "metrics.json", STATE, "bundle")
REJECTED_DRAFT = "rejected.draft"
DRAFTS = (REJECTED_DRAFT, "bundle.draft", f"{MARKER}.draft")


def building_place(root: Location) -> Location:
    """A new run is built in place or, beside a finished one, in `.next` until it is complete."""
    return root / NEXT if _marker(root).get("finished") else root


def forgotten_in(root: Location) -> Forgotten:
    """Who was erased from a run, and stays out of each one that takes its place.

    The marker has them also while there is no whole bundle. An older run's has none.
    """
    forgotten = Forgotten.decoded(_marker(root).get("forgotten", ""))
    with suppress(FileNotFoundError, NotADirectoryError, pa.ArrowException):
        forgotten |= Forgotten.read(root / BUNDLE)
    return forgotten


def keep_out(root: Location, forgotten: Forgotten) -> None:
    """Add to `forgotten_in`. The caller is `editing` the run."""
    marker = _marker(root)
    if marker and forgotten - (before := Forgotten.decoded(marker.get("forgotten", ""))):
        _write_marker(root, marker | {"forgotten": (before | forgotten).encoded})


class RunFolder:
    """Training writes to `work`. That is `place` itself, or a local folder that `save` uploads."""

    def __init__(
        self, root: Location, place: Location, work: Path, confirm: Callable[[], None]
    ) -> None:
        self.root, self.place, self.work = root, place, work
        self._confirm = confirm
        self._uploaded: dict[str, object] = {}

    @property
    def has_checkpoints(self) -> bool:
        return any(name.endswith(".npz") for name in files_in(self.place / CHECKPOINTS))

    def begin(self, identity: dict[str, Any], resume: bool, overwrite: bool) -> bool:
        """Check what is resumed, or clear an abandoned attempt. False if nothing is left to do."""
        if resume and self.has_checkpoints:
            _check_same(self.root, _marker(self.place), identity)
            if self.work != self.place:
                mirror(self.place / LOGS, self.work / LOGS)
            return True
        if self.place != self.root and not overwrite and not _marker(self.place).get("data"):
            _check_same(self.root, _marker(self.root), identity)
            return False
        self._confirm()
        forgotten = forgotten_in(self.root)
        _remove(self.place, *RESULTS, CHECKPOINTS)
        _write_marker(
            self.place, identity | ({"forgotten": forgotten.encoded} if forgotten else {})
        )
        return True

    def save(self) -> None:
        if self.work != self.place:
            self._confirm()
            mirror(self.work, self.place, self._uploaded)

    def finish(self) -> None:
        _remove(self.work, *DRAFTS)
        self.save()
        _write_marker(self.place, _marker(self.place) | {"finished": True})
        _remove(self.place, CHECKPOINTS)
        _promote(self.root)


@contextmanager
def claim(root: Location, resume: bool, overwrite: bool) -> Iterator[RunFolder]:
    """Hold the folder for one writer. If training never began, it is left as it was found."""
    is_new = not root.exists()
    if not is_new and not root.is_dir():
        raise InputError(f"{root} is a file. Give a folder as --out.")
    names = set() if is_new else {path.name for path in root.iterdir() if not is_draft(path.name)}
    if names - {LOCK, *DRAFTS} and not _marker(root):
        raise InputError(f"{root} holds other files and is not a run. Choose another --out.")
    with ExitStack() as stack:
        confirm = _lock(root, stack)
        _promote(root)
        place = building_place(root)
        if isinstance(place, Path):
            work = place
        else:
            work = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="recsys-run-")))
        folder = RunFolder(root, place, work, confirm)
        _check_wanted(folder, resume, overwrite)
        work.mkdir(exist_ok=True)
        try:
            yield folder
        finally:
            _remove(work, *DRAFTS)
            if isinstance(root, Path):
                if place != root and not _marker(place):
                    remove(place)
                if is_new and list(root.iterdir()) == [root / LOCK]:
                    remove(root)


@contextmanager
def editing(root: Location) -> Iterator[Callable[[], bool]]:
    """Hold a run. Gives a function that discards unfinished work, and says if there was any."""

    def discard_unfinished() -> bool:
        unfinished = bool(_marker(building_place(root)))
        _remove(root, NEXT, CHECKPOINTS, *DRAFTS)
        if unfinished and not _marker(root).get("finished"):
            _remove(root, *RESULTS)
        return unfinished

    with sole_writer(root):
        _promote(root)
        yield discard_unfinished


def has_result(root: Location) -> bool:
    """A run may have been copied without its marker."""
    marker = _marker(root)
    return bool(marker.get("finished") or not marker) and (root / BUNDLE).is_dir()


def settle(root: Location) -> None:
    """Before a run is read, complete a replacement that was cut short."""
    if _marker(root / NEXT).get("finished"):
        with sole_writer(root):
            _promote(root)
    if not _marker(root).get("finished"):
        raise InputError(f"{root} has not finished. Wait for it, or go on with it by --resume.")


def _lock(root: Location, stack: ExitStack) -> Callable[[], None]:
    try:
        root.mkdir(parents=True, exist_ok=True)
        return stack.enter_context(sole_writer(root))
    except BusyError:
        raise InputError(f"Another process is training {root}. Wait, or change --out.") from None
    except OSError as error:
        raise InputError(f"{root} cannot be written: {error.strerror}. Change --out.") from None


def _check_wanted(folder: RunFolder, resume: bool, overwrite: bool) -> None:
    if resume or overwrite:
        return
    if folder.place != folder.root:
        raise InputError(f"{folder.root} already holds a run. Add --overwrite, or change --out.")
    if folder.has_checkpoints:
        raise InputError(
            f"{folder.root} holds an unfinished run. Add --resume to go on with it, "
            "or --overwrite to start afresh."
        )


def _check_same(root: Location, marker: dict[str, Any], identity: dict[str, Any]) -> None:
    before, now = marker.get("settings", {}), identity["settings"]
    changed = sorted(key for key in before.keys() & now.keys() if before[key] != now[key])
    if marker.get("data") != identity["data"]:
        cause = "the data, or how it is read, has changed"
    elif (space := marker.get("search")) != identity.get("search"):
        began = f"a search of {space}" if space else "a run without a search"
        cause = f"it was begun as {began}"
    elif changed:
        cause = "; ".join(f"{key} was {before[key]!r} and is {now[key]!r}" for key in changed)
    elif not migrate.is_same_recipe(recipe := migrate.marker_recipe(marker), identity["recipe"]):
        cause = "; ".join(differences(recipe, identity["recipe"]))
    else:
        return
    raise InputError(
        f"{root} cannot be resumed: {cause}. Run it as before, or start afresh with "
        "--overwrite in place of --resume."
    )


def _promote(root: Location) -> None:
    """Move a finished replacement in. If this is cut short, the next writer completes it."""
    staged = root / NEXT
    if not _marker(staged).get("finished"):
        return
    if isinstance(root, ObjectPath):
        _copy_in(root)
    else:
        _rename_in(root)
    remove(staged)


def _rename_in(root: Path) -> None:
    staged = root / NEXT
    for name in (*RESULTS, MARKER):
        if (staged / name).is_dir():
            _remove(staged, f"{name}.old")
            if (root / name).exists():
                (root / name).rename(staged / f"{name}.old")
        if (staged / name).exists():
            (staged / name).replace(root / name)


def _copy_in(root: ObjectPath) -> None:
    """Nothing can be renamed here. While `.next` has its marker, readers take the bundle there."""
    staged = root / NEXT
    new = [name for name in files_in(staged) if name.partition("/")[0] in RESULTS]
    for name in (*new, MARKER):
        copy_file(staged / name, root / name)
    for name in files_in(root).keys() - new:
        if name.partition("/")[0] in RESULTS:
            (root / name).unlink()
    (staged / MARKER).unlink()


def _marker(folder: Location) -> dict[str, Any]:
    try:
        marker = json.loads((folder / MARKER).read_bytes())
        found = marker["recsys_run"]
    except RecsysError:
        raise
    except (OSError, ValueError, KeyError, TypeError):
        return {}
    if found != FORMAT:
        raise InputError(f"{folder} is a run of the newer format {found}. Upgrade recsys.")
    return marker


def _write_marker(folder: Location, content: dict[str, Any]) -> None:
    sweep(folder, MARKER)
    with replacing(folder / MARKER) as file:
        file.write(json.dumps({"recsys_run": FORMAT} | content, indent=2).encode())


def _remove(folder: Location, *names: str) -> None:
    for name in names:
        remove(folder / name)
