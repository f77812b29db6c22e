"""Recording a range of batches for TensorBoard's Profile tab."""

import contextlib
import glob
import operator
import os
import shutil
import sys
import tempfile
import weakref
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from recsys.callbacks.notices import UnloggableError
from recsys.callbacks.writing import files
from recsys.errors import InputError


def parse_range(profile_batch: Any) -> tuple[int, int]:
    """Read `5`, `(5, 9)` or `"5,9"` as the first and last batch; `(0, 0)` is off."""
    try:
        ends = profile_batch or 0
        if isinstance(ends, str):
            ends = [int(end) for end in ends.split(",")]
        ends = list(ends) if isinstance(ends, list | tuple) else [ends]
        first, last = map(operator.index, ends * 2 if len(ends) == 1 else ends)
        if 0 <= first <= last:
            return first, last
    except (TypeError, ValueError):
        pass
    raise InputError(
        f"profile_batch: {profile_batch!r} is not a range of batches. "
        "Give one batch such as 5, the first and last such as (5, 9), or 0 for no profile."
    )


_profilers: "weakref.WeakSet[Profiler]" = weakref.WeakSet()


def save_abandoned() -> None:
    """End a recording that an interrupted fit left running: a process can have only one."""
    for profiler in list(_profilers):
        profiler.save()


class Profiler:
    """Records once, from the execution that holds the first batch to that with the last."""

    def __init__(self, folder: str, batches: tuple[int, int], backend: str = "tensorflow") -> None:
        self._backend = backend
        self._run = self._folder = folder
        self._first, self._last = batches
        self._is_waiting = self._last > 0
        self._session: weakref.finalize[Any, Any] | None = None
        self._step: Any = None

    def begin_batch(self, done: int, per_execution: int) -> None:
        if self._is_waiting and done + per_execution >= self._first:
            self._is_waiting = False
            if self._run.startswith(files.S3):  # The profiler cannot write there itself.
                self._scratch = tempfile.TemporaryDirectory()
                self._folder = self._scratch.name
            _api(self._backend).start(self._folder)
            # After an interrupt no hook is called, and the recording would grow for ever.
            self._session = weakref.finalize(self, _discard, self._backend)
            _profilers.add(self)
        if self._session:
            self._step = _api(self._backend).Trace("batches", step_num=done + 1, _r=1)
            self._step.__enter__()

    def end_batch(self, done: int) -> None:
        if self._step:
            self._step.__exit__(None, None, None)
            self._step = None
        if done >= self._last:
            self.save()

    def end_fit(self, done: int) -> None:
        self.save()
        if self._is_waiting:
            raise UnloggableError(
                f"training ended after {done} batches. Set profile_batch lower than {self._first}."
            )

    def save(self) -> None:
        session, self._session = self._session, None
        if not session:
            return
        home = os.path.join(self._folder, "plugins", "profile")
        recordings = os.path.join(glob.escape(home), "*")
        earlier = set(glob.glob(recordings))
        try:
            files.make_folder(home)
            _api(self._backend).stop()
        except Exception:
            for unfinished in set(glob.glob(recordings)) - earlier:
                shutil.rmtree(unfinished, ignore_errors=True)  # The Profile tab would offer it.
            raise
        finally:
            session()
        if self._folder != self._run:
            with self._scratch:
                for file in Path(home).glob("*/*"):
                    name = str(file.relative_to(self._folder))
                    files.replace(os.path.join(self._run, name), file.read_bytes())


def _discard(backend: str) -> None:
    with contextlib.suppress(Exception):
        _api(backend).stop(save=False)


def _api(backend: str) -> Any:
    if backend == "jax":
        profiler = sys.modules["jax"].profiler
        return SimpleNamespace(
            start=profiler.start_trace,
            stop=lambda save=True: profiler.stop_trace(),
            Trace=profiler.TraceAnnotation,
        )
    if backend != "tensorflow":
        raise UnloggableError(f"the Profile tab cannot show {backend}. Use its own profiler.")
    import tensorflow as tf

    return tf.profiler.experimental
