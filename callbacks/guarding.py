"""Keeping somebody else's logging callback from stopping training."""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from recsys.callbacks.introspection.kinds import is_a
from recsys.callbacks.notices import Notices, Skip, describe
from recsys.callbacks.writing import files
from recsys.errors import InputError

_SET_UP = ("set_params", "set_model", "on_train_begin")


def guard(callback: Any, *, strict: bool = False) -> "Guarded":
    """Wrap a logging callback so that its errors become one warning per hook.

    The callback keeps being called, so it logs again once it can. Ctrl-C and `SystemExit` pass.
    The wrapper has the callback's attributes, and `skipped`, which lists what failed.

    Args:
        callback: Any callback of `tf_keras` or Keras 3.
        strict: Raise `InputError` instead of warning, for tests.
    """
    if isinstance(callback, type) or not hasattr(callback, "on_epoch_end"):
        raise InputError(
            f"guard: {callback!r} is not a callback. Pass one such as CSVLogger('log.csv')."
        )
    return Guarded(callback, strict=strict)


class Guarded:
    """Stands in for a callback, and catches what its hooks raise."""

    def __init__(self, callback: Any, *, strict: bool) -> None:
        self._callback = callback
        self._notices = Notices(strict=strict)
        self._unfinished: dict[str, Callable[[], object]] = {}
        self._csv = _CsvRepair(callback) if is_a(callback, "CSVLogger") else None

    @property
    def skipped(self) -> list[Skip]:
        """The hooks that have failed so far, each with a `place` and a `reason`."""
        return self._notices.skipped

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "_callback":
            raise AttributeError(name)
        found = getattr(self._callback, name)
        if not (callable(found) and (name.startswith("on_") or name in _SET_UP)):
            return found

        def hook(*args: Any, **kwargs: Any) -> None:
            self._run(name, lambda: found(*args, **kwargs), [*args, *kwargs.values()])

        # Keras 3 waits for each batch only if some callback has a hook that is not the default.
        hook._is_default = getattr(found, "_is_default", False)  # type: ignore[attr-defined]
        return hook

    def _run(self, name: str, call: Callable[[], object], arguments: list[Any]) -> None:
        if name in ("on_epoch_begin", "on_epoch_end"):
            self._recover(name)
        before = [(logs, dict(logs)) for logs in arguments if isinstance(logs, dict)]
        error = _attempt(call)
        self._unfinished.pop(name, None)
        if self._csv:
            self._csv.note(name, failed=error is not None)
        if error is None:
            return
        for logs, entries in before:
            logs.clear()
            logs.update(entries)
        if name in _SET_UP and (isinstance(error, OSError) or is_a(error, "OpError")):
            self._unfinished[name] = call
        self._notices.report(f"{type(self._callback).__name__}.{name}", describe(error))

    def _recover(self, name: str) -> None:
        """Repeat a set-up that the disk failed, as that is where most loggers open their file."""
        if self._csv:
            if name == "on_epoch_end":
                _attempt(self._csv.reopen_if_broken)
            return
        for step, call in list(self._unfinished.items()):
            if _attempt(call) is None:
                del self._unfinished[step]


class _CsvRepair:
    """`CSVLogger` opens its file once, and would write on into a deleted or broken one."""

    def __init__(self, logger: Any) -> None:
        self._logger = logger
        self._is_broken = self._has_rows = False

    def note(self, hook: str, *, failed: bool) -> None:
        if hook == "on_train_begin":
            self._is_broken, self._has_rows = failed, False
        elif hook == "on_epoch_end":
            self._is_broken, self._has_rows = failed, self._has_rows or not failed

    def reopen_if_broken(self) -> None:
        logger, path = self._logger, files.absolute(self._logger.filename)
        if files.is_remote(path) or (os.path.exists(path) and not self._is_broken):
            return
        _attempt(lambda: logger.csv_file.close())
        files.make_folder(os.path.dirname(path))
        with contextlib.suppress(FileNotFoundError):
            os.truncate(path, Path(path).read_bytes().rfind(b"\n") + 1)  # Drops a torn row.
        appends = logger.append
        logger.append, logger.append_header, logger.writer = appends or self._has_rows, True, None
        try:
            logger.on_train_begin()
        finally:
            logger.append = appends


def _attempt(call: Callable[[], object]) -> Exception | None:
    try:
        call()
    except Exception as error:
        return error
    return None
