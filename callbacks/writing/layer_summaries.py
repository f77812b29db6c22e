"""Records the `tf.summary` calls inside a model.

TensorFlow writes them from within the step, where a fault of the disk would end training. So they
go to a file in memory, and are copied to the run between steps. The default summary writer is set
only while the model's step function runs, so an interrupt cannot leave it behind.
"""

import inspect
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tensorboard.compat.proto import event_pb2

from recsys.callbacks.notices import Notices, UnloggableError
from recsys.callbacks.writing.events import EventWriter

_NOT_DUE = -1


class RecordingFunction:
    """Stands in for a model's `train_function` or `test_function`, and stays with the model.

    A traced step keeps the writer that it was traced with, so later fits must find the same one.
    Except between `begin` and `end`, it only passes the call on.
    """

    def __init__(self, function: Any) -> None:
        self.function = function
        self._notices: Notices | None = None
        self._buffer: _Buffer | None = None
        self._is_used = False

    def __getattr__(self, name: str) -> Any:
        if name == "function" or name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.function, name)

    @classmethod
    def of(cls, model: Any, name: str) -> "RecordingFunction":
        # Another callback may have wrapped the one that the model already has.
        function = inspect.unwrap(getattr(model, name), stop=lambda each: isinstance(each, cls))
        if not isinstance(function, cls):
            vars(model)[name] = function = cls(getattr(model, name))
        return function

    def begin(self, notices: Notices, step: int | None) -> None:
        """Before a call. Its summaries get this `step`; with None, they are not due."""
        from tensorflow.python.ops import summary_ops_v2

        # A writer of the user's own keeps getting them.
        if not summary_ops_v2.has_default_writer():
            self._buffer = self._buffer or _Buffer()
            self._buffer.set_step(_NOT_DUE if step is None else step)
            self._notices = notices

    def end(self, writer: EventWriter) -> None:
        if self._buffer and self._is_used and self._buffer.is_due:
            for step, summary in self._buffer.drain():
                writer.summary(summary, step, urgent=False)

    def __call__(self, *arguments: Any) -> Any:
        notices, self._notices, buffer = self._notices, None, self._buffer
        if buffer is None:
            return self.function(*arguments)
        if notices is None:
            buffer.set_step(_NOT_DUE)
            return self.function(*arguments)
        import tensorflow as tf

        due = tf.summary.record_if(lambda: buffer.step >= 0)
        with buffer.writer.as_default(buffer.step), due, self._containing_failures(notices):
            return self.function(*arguments)

    @contextmanager
    def _containing_failures(self, notices: Notices) -> Iterator[None]:
        """Every kind of summary ends in `tf.summary.write`, which has no hook for its errors."""
        import tensorflow as tf

        modules, write = (tf.summary, tf.compat.v2.summary), tf.summary.write

        def contained(tag: Any, *arguments: Any, **options: Any) -> Any:
            self._is_used = True
            with notices.catching(f"the model's tf.summary {str(tag).rpartition('/')[2]!r}"):
                if tf.__internal__.get_enclosing_xla_context() is not None:
                    raise UnloggableError("XLA cannot run it. Compile with jit_compile=False.")
                return write(tag, *arguments, **options)
            return tf.constant(False)

        contained.autograph_info__ = None  # type: ignore[attr-defined]  # AutoGraph leaves it alone.
        try:
            for module in modules:
                module.write = contained
            yield
        finally:
            for module in modules:
                module.write = write


class _Buffer:
    """A summary writer whose file is in memory."""

    def __init__(self) -> None:
        import tensorflow as tf
        from tensorflow.python.ops.resource_variable_ops import ResourceVariable

        # `tf.Variable` would be mirrored by a strategy, and wait for the other workers.
        with tf.device("CPU:0"):
            self.step = ResourceVariable(_NOT_DUE, trainable=False, dtype=tf.int64)
        self._step, self._folder = _NOT_DUE, f"ram://recsys-summaries-{uuid.uuid4().hex}"
        self.writer = tf.summary.create_file_writer(self._folder)

    @property
    def is_due(self) -> bool:
        return self._step != _NOT_DUE

    def set_step(self, step: int) -> None:
        if step != self._step:
            self.step.assign(step)
            self._step = step

    def drain(self) -> Iterator[tuple[int, Any]]:
        """Take out the summaries. Of an execution's several steps, the last one's are kept."""
        import tensorflow as tf
        from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader

        resource = self.writer._resource
        self.writer.flush()
        latest = {}
        for name in tf.io.gfile.listdir(self._folder):
            for record in RawEventFileLoader(f"{self._folder}/{name}").Load():
                event = event_pb2.Event.FromString(record)
                tags = tuple(value.tag for value in event.summary.value)
                if tags and event.step != _NOT_DUE:
                    latest[event.step, tags] = event.step, event.summary
        # The same resource, which the traced step holds, gets a new and empty file.
        tf.raw_ops.CloseSummaryWriter(writer=resource)
        tf.io.gfile.rmtree(self._folder)
        tf.raw_ops.CreateSummaryFileWriter(
            writer=resource,
            logdir=self._folder,
            max_queue=10,
            flush_millis=10**6,
            filename_suffix="",
        )
        return iter(latest.values())
