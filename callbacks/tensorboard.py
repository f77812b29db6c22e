"""A replacement for Keras's TensorBoard callback."""

import numbers
import os
from typing import Any

from recsys.callbacks.base import Callback, Logs
from recsys.callbacks.introspection import graph, progress
from recsys.callbacks.introspection.components import find_components
from recsys.callbacks.introspection.kinds import backend_of, is_a, is_keras_3
from recsys.callbacks.notices import Notices, Skip, warn
from recsys.callbacks.writing import files, summaries, weights
from recsys.callbacks.writing import logs as log_values
from recsys.callbacks.writing.events import EventWriter
from recsys.callbacks.writing.layer_summaries import RecordingFunction
from recsys.callbacks.writing.profiling import Profiler, parse_range, save_abandoned
from recsys.callbacks.writing.projector import EmbeddingExporter, Metadata
from recsys.errors import InputError

_OBSOLETE = ("batch_size", "embeddings_data", "embeddings_layer_names", "write_grads")


class SafeTensorBoard(Callback):
    """Logs to TensorBoard as `keras.callbacks.TensorBoard` does, but never stops training.

    What cannot be logged is skipped alone, and told once in a warning, in the Text tab and in
    `skipped`. Works with `tf_keras` and with Keras 3.

    Args:
        log_dir: Gets the runs `train/` and `validation/`.
        histogram_freq: Epochs between weight histograms and vocabulary sizes; 0 for none.
        write_graph: Write the graph of the training step, and of the layers where Keras has one.
        write_images: Add a picture of each weight to its histogram.
        write_steps_per_second: Log the speed of training.
        update_freq: `"epoch"`, `"batch"`, or the number of batches between `batch_*` points.
            With batches, `tf.summary` calls inside the model are recorded too.
        profile_batch: A batch, or the first and last, to profile, counted from 1 in each `fit`.
        embeddings_freq: Epochs between exports of `Embedding` layers to the Projector.
        embeddings_metadata: A label file for all embeddings, or one for each layer name or path.
            A relative path starts at `log_dir`.
        strict: Raise `InputError` instead of skipping, for tests.
        obsolete: The TensorFlow 1 arguments that `tf_keras` also accepts and ignores.
    """

    def __init__(
        self,
        log_dir: str | os.PathLike[str] = "logs",
        histogram_freq: int = 0,
        write_graph: bool = True,
        write_images: bool = False,
        write_steps_per_second: bool = False,
        update_freq: str | int = "epoch",
        profile_batch: int | str | tuple[int, int] | list[int] = 0,
        embeddings_freq: int = 0,
        embeddings_metadata: Metadata = None,
        *,
        strict: bool = False,
        **obsolete: object,
    ) -> None:
        super().__init__()
        _check_obsolete(obsolete)
        self.log_dir = os.fspath(log_dir)
        self.histogram_freq = _frequency("histogram_freq", histogram_freq)
        self.write_graph = write_graph
        self.write_images = write_images
        self.write_steps_per_second = write_steps_per_second
        self.update_freq = _update_frequency(update_freq)
        self.embeddings_freq = _frequency("embeddings_freq", embeddings_freq)
        self.embeddings_metadata = embeddings_metadata
        self._profiled = parse_range(profile_batch)
        self._notices = Notices(strict=strict, listener=self._show_notice)
        self._batches = progress.BatchCounter()
        self._is_chief = True
        self._is_graph_due = False
        self._graph_id: int | None = None
        self._per_execution, self._test_batches = 1, 0
        self._rates: dict[str, Any] | None = None
        self._open(files.absolute(self.log_dir))

    def _open(self, folder: str) -> None:
        self._folder, self._graph_id = folder, None
        self._train = EventWriter(os.path.join(folder, "train"), self._notices)
        self._validation = EventWriter(os.path.join(folder, "validation"), self._notices)
        self._embeddings = EmbeddingExporter(self._train, folder, self.embeddings_metadata)
        self._profiler = Profiler(self._train.folder, self._profiled)

    @property
    def skipped(self) -> list[Skip]:
        """What has not been logged so far, each with a `place` and a `reason`."""
        return self._notices.skipped

    def set_model(self, model: Any) -> None:
        if model is not self.model:
            self._graph_id = None
        super().set_model(model)
        self._is_chief = progress.is_chief(model)
        # Tuners copy a callback and then point the copy at a folder of its own.
        with self._notices.catching(f"log_dir {self.log_dir}"):
            if files.absolute(self.log_dir) != self._folder:
                self._open(files.absolute(self.log_dir))
        if self._records_layers:
            with self._catching_layers():
                self._per_execution = progress.steps_per_execution(model)
                if not is_keras_3(model):
                    # Keras 2 takes hold of this function before it calls any hook of a test.
                    model.make_test_function()
                    RecordingFunction.of(model, "test_function")

    def on_train_begin(self, logs: Logs = None) -> None:
        self._batches.begin_fit(self.params)
        self._is_graph_due = self.write_graph
        if self._is_chief and self._profiled[1]:
            with self._catching_profile():
                self._per_execution = progress.steps_per_execution(self.model)
                save_abandoned()
        self._profiler = Profiler(self._train.folder, self._profiled, backend_of(self.model))

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        self._rates = None
        if self._is_chief and not self._implements_train_batch_hooks():
            with self._notices.catching("the learning rate"):
                progress.before_next_step(self.model, self._note_rates)
        with self._notices.catching("the count of batches"):
            self._batches.begin_epoch(epoch, self.model)

    def on_train_batch_begin(self, batch: int, logs: Logs = None) -> None:
        self._note_rates()
        if self._records_layers:
            self._begin_recording("train_function", *self._batches.next(batch, self._per_execution))
        if self._follows_batches:
            with self._catching_profile():
                self._profiler.begin_batch(self._batches.done_in_fit, self._per_execution)
            self._batches.begin_batch()
        super().on_train_batch_begin(batch, logs)

    def on_train_batch_end(self, batch: int, logs: Logs = None) -> None:
        if self._follows_batches:
            self._batches.end_batch(batch)
            with self._catching_profile():
                self._profiler.end_batch(self._batches.done_in_fit)
            every = self.update_freq
            if isinstance(every, int) and self._batches.passed_multiple_of(every):
                self._log_batch(logs)
        if self._records_layers:
            self._end_recording("train_function", self._train)
        super().on_train_batch_end(batch, logs)

    def on_test_batch_begin(self, batch: int, logs: Logs = None) -> None:
        if self._records_layers:
            before = self._test_batches
            self._test_batches += self._per_execution
            self._begin_recording("test_function", before, self._test_batches)

    def on_test_batch_end(self, batch: int, logs: Logs = None) -> None:
        if self._records_layers:
            self._end_recording("test_function", self._validation)

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        if not self._is_chief:
            return
        self._log_epoch(epoch, logs)
        self._log_graphs()
        if self.histogram_freq and epoch % self.histogram_freq == 0:
            with self._notices.catching("the model's weights"):
                components = find_components(self.model)
                found = weights.summarise(components, self._notices, images=self.write_images)
                self._train.summary(summaries.summary(found), epoch)
        if self.embeddings_freq and epoch % self.embeddings_freq == 0:
            with self._notices.catching("the model's embeddings"):
                self._embeddings.export(find_components(self.model).embeddings)

    def on_test_end(self, logs: Logs = None) -> None:
        if self._is_chief:
            with self._notices.catching("the evaluation logs"):
                entries, step = dict(log_values.flatten(logs)), progress.iterations(self.model)
                self._write(self._validation, entries, "evaluation_{}_vs_iterations", step)

    def on_train_end(self, logs: Logs = None) -> None:
        if self._is_chief:
            with self._catching_profile():
                self._profiler.end_fit(self._batches.done_in_fit)
            self._train.flush()
            self._validation.flush(create=False)

    @property
    def _follows_batches(self) -> bool:
        wanted = self.update_freq != "epoch" or self.write_steps_per_second or self._profiled[1]
        return self._is_chief and bool(wanted)

    @property
    def _records_layers(self) -> bool:
        wanted = self.update_freq != "epoch" and self._is_chief
        return wanted and is_a(self.model, "Model") and backend_of(self.model) == "tensorflow"

    @property
    def async_safe(self) -> bool:
        return not (self._implements_train_batch_hooks() or self._implements_test_batch_hooks())

    def _implements_train_batch_hooks(self) -> bool:
        is_extended = self._overrides("on_train_batch", "on_batch", base=SafeTensorBoard)
        return self._follows_batches or is_extended

    def _implements_test_batch_hooks(self) -> bool:
        return self.update_freq != "epoch" or self._overrides("on_test_batch", base=SafeTensorBoard)

    def _note_rates(self) -> None:
        """At the first batch: other callbacks change the rate as an epoch begins or ends."""
        if self._rates is None and self._is_chief:
            self._rates = self._learning_rates(schedules=False)

    def _learning_rates(self, *, schedules: bool) -> dict[str, Any]:
        with self._notices.catching("the learning rate"):
            rates = progress.learning_rates(
                getattr(self.model, "optimizer", None), schedules=schedules
            )
            return {key: log_values.to_array(rate).copy() for key, rate in rates.items()}
        return {}

    def _begin_recording(self, function: str, before: int, after: int) -> None:
        """For the execution that takes the count of batches from `before` to `after`."""
        with self._catching_layers():
            is_due = after // int(self.update_freq) > before // int(self.update_freq)
            RecordingFunction.of(self.model, function).begin(
                self._notices, after if is_due else None
            )

    def _end_recording(self, function: str, writer: EventWriter) -> None:
        with self._catching_layers():
            RecordingFunction.of(self.model, function).end(writer)

    def _catching_layers(self) -> Any:
        return self._notices.catching("the model's own summaries")

    def _catching_profile(self) -> Any:
        return self._notices.catching(f"the profile in {self._train.folder}")

    def _log_batch(self, logs: Logs) -> None:
        with self._notices.catching("the batch logs"):
            entries = dict(log_values.flatten(logs))
            if self.write_steps_per_second:
                entries.setdefault("steps_per_second", self._batches.batch_speed())
            found = log_values.summarise(entries, "batch_{}", self._notices)
            self._train.summary(summaries.summary(found), self._batches.done, urgent=False)
        if backend_of(self.model) != "jax":  # There, a model lacks its variables during an epoch.
            self._log_graphs()

    def _log_epoch(self, epoch: int, logs: Logs) -> None:
        entries: dict[str, Any] = {}
        with self._notices.catching("the epoch logs"):
            if self.write_steps_per_second:
                entries["steps_per_second"] = self._batches.epoch_speed()
            entries.update(log_values.flatten(logs))
        # A schedule is read as the epoch ends, as in the stock callback.
        entries |= self._learning_rates(schedules=True) | (self._rates or {})
        self._rates = None
        held_out = {key[4:]: entries.pop(key) for key in list(entries) if key.startswith("val_")}
        self._write(self._train, entries, "epoch_{}", epoch)
        self._write(self._validation, held_out, "epoch_{}", epoch)

    def _write(self, writer: EventWriter, entries: dict[str, Any], pattern: str, step: int) -> None:
        if found := log_values.summarise(entries, pattern, self._notices):
            writer.summary(summaries.summary(found), step)

    def _log_graphs(self) -> None:
        if not self._is_graph_due:
            return
        self._is_graph_due = False
        is_new_model = self._graph_id is None
        with self._notices.catching("the graph of operations"):
            traced = graph.traced_graph(self.model)
            if traced is not None and id(traced) != self._graph_id:
                self._train.graph(graph.serialise(traced))
            self._graph_id = id(traced)
        with self._notices.catching("the graph of layers"):
            if is_new_model and (found := graph.layer_graph(self.model)):
                self._train.summary(summaries.summary(found), persistent=True)

    def _show_notice(self, skip: Skip) -> None:
        self._train.text(
            f"skipped/{skip.place}", summaries.escape_markdown(str(skip)), persistent=True
        )


# KerasTuner gives each trial a folder of its own only if the callback's class has this name.
SafeTensorBoard.__name__ = "TensorBoard"


def _frequency(name: str, value: object, remedy: str = "Give a whole number, or 0.") -> int:
    if not value:
        return 0
    if isinstance(value, numbers.Real) and float(value).is_integer() and float(value) > 0:
        return int(float(value))
    raise InputError(f"{name}: {value!r} is not a frequency. {remedy}")


def _update_frequency(value: str | int) -> str | int:
    if value in ("epoch", "batch"):
        return 1 if value == "batch" else value
    remedy = 'Give "epoch", "batch" or a number of batches.'
    return _frequency("update_freq", value, remedy) or "epoch"


def _check_obsolete(arguments: dict[str, object]) -> None:
    for name, value in arguments.items():
        if name not in _OBSOLETE:
            raise InputError(f"SafeTensorBoard has no argument {name!r}. Check its spelling.")
        if value is not None and value is not False:
            warn(f"SafeTensorBoard ignores {name}, as Keras has since TensorFlow 2. Leave it out.")
