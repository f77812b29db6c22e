"""Tables of vectors, with their labels, for TensorBoard's Projector."""

import hashlib
import io
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from google.protobuf import text_format  # type: ignore[import-untyped]
from tensorboard.plugins.projector import ProjectorConfig

from recsys.callbacks.introspection import values
from recsys.callbacks.introspection.components import Component
from recsys.callbacks.notices import UnloggableError
from recsys.callbacks.writing import files, summaries
from recsys.callbacks.writing.events import EventWriter

Metadata = files.Location | Mapping[str, files.Location] | None

# The Projector works in the browser, and itself shows no more than 100,000 points.
_ALWAYS_SHOWN_ROWS, _MOST_ROWS, _MOST_VALUES = 10_000, 100_000, 2_000_000


def write_projection(
    writer: EventWriter,
    name: str,
    vectors: values.Array,
    labels: Mapping[str, Sequence[object]] | None = None,
) -> None:
    """Add or replace a table in the writer's folder. Faults become the writer's notices.

    Args:
        vectors: `[rows, width]`. All rows are written, so cap a large table first.
        labels: Columns of one label per row. The Projector shows the first by default.
    """
    with writer.notices.catching(f"the Projector's {name!r} in {writer.folder}"):
        lines = _label_lines(labels, len(vectors)) if labels else None
        _write(writer, name, vectors, lines)


class EmbeddingExporter:
    """Shows a model's `Embedding` layers, with the label files that the user named."""

    def __init__(self, writer: EventWriter, log_dir: str, metadata: Metadata) -> None:
        self._writer = writer
        self._notices = writer.notices
        self._log_dir = log_dir
        self._metadata = metadata
        self._labels: dict[str, list[bytes]] = {}

    def export(self, layers: list[Component]) -> None:
        for layer in layers:
            table = None
            with self._notices.catching(f"{layer.place} in the Projector"):
                table = self._table(layer)
            if table is not None:
                with self._notices.catching(f"the Projector's files in {self._writer.folder}"):
                    _write(self._writer, layer.path, *table)
        known = {name for layer in layers for name in (layer.path, layer.layer_name)}
        for name in self._metadata if isinstance(self._metadata, Mapping) else ():
            if name not in known:
                reason = "no Embedding layer has this name or path."
                self._notices.report(f"embeddings_metadata[{name!r}]", reason)

    def _table(self, layer: Component) -> tuple[values.Array, list[bytes] | None]:
        if not layer.value.built:
            raise UnloggableError("it is not built.")
        table = values.read(layer.value.embeddings)
        rows, width = table.shape
        shown = min(rows, _MOST_ROWS, max(_ALWAYS_SHOWN_ROWS, _MOST_VALUES // width))
        if shown < rows:
            reason = f"the Projector gets only the first {shown} of {rows} rows."
            self._notices.report(f"the last rows of {layer.place}", reason)
        lines = None
        with self._notices.catching(f"the labels of {layer.place}"):
            if lines := self._label_file(layer):
                header = int(b"\t" in lines[0])
                labelled = len(lines) - header
                lines = lines[: header + shown]
                if labelled != rows:
                    raise UnloggableError(f"there are {labelled} for {rows} rows. Give one a row.")
        # A quantised table holds codes, which only the layer can turn into vectors.
        is_quantised = getattr(layer.value, "quantization_mode", None)
        return values.real(layer.value(np.arange(shown)) if is_quantised else table[:shown]), lines

    def _label_file(self, layer: Component) -> list[bytes] | None:
        given = self._metadata
        if isinstance(given, Mapping):
            given = given.get(layer.path, given.get(layer.layer_name))
        if given is None:
            return None
        path = os.path.expanduser(given)
        path = path if files.is_remote(path) else os.path.join(self._log_dir, path)
        # The remembered copy stands in when the file is deleted along with the log folder.
        if path not in self._labels or files.size(path) is not None:
            self._labels[path] = files.read(path).splitlines()
        return self._labels[path]


def _label_lines(labels: Mapping[str, Sequence[object]], rows: int) -> list[bytes]:
    for column, cells in labels.items():
        if len(cells) != rows:
            raise UnloggableError(f"column {column!r} has {len(cells)} labels for {rows} rows.")
    # The Projector takes the first line as a header only if there are several columns.
    header = [tuple(labels)] if len(labels) > 1 else []
    table = [*header, *zip(*labels.values(), strict=True)]
    return [summaries.encode("\t".join(map(_cell, row))) for row in table]


def _cell(label: object) -> str:
    """The Projector drops blank lines, which would give each later point its neighbour's label."""
    text = "" if label is None else str(label)
    return " ".join(text.replace("\ufeff", " ").split()) or "(none)"


def _write(writer: EventWriter, name: str, vectors: Any, labels: list[bytes] | None) -> None:
    with np.errstate(all="ignore"):
        matrix = np.asarray(vectors, np.float32)
    if matrix.ndim != 2 or not matrix.size:
        raise UnloggableError(f"its shape is {matrix.shape}, not [rows, width].")
    # As text, because the Projector mistakes a binary file that is valid UTF-8 for text.
    tsv = io.BytesIO()
    np.savetxt(tsv, np.nan_to_num(matrix, posinf=0, neginf=0), fmt="%.7g", delimiter="\t")

    entry = ProjectorConfig().embeddings.add(tensor_name=name, tensor_shape=matrix.shape)
    entry.tensor_path = f"projector/{_file_stem(name)}.tsv"
    files.replace(os.path.join(writer.folder, entry.tensor_path), tsv.getvalue())
    if labels:
        entry.metadata_path = f"projector/{_file_stem(name)}.labels.tsv"
        files.replace(os.path.join(writer.folder, entry.metadata_path), b"\n".join([*labels, b""]))
    _declare(writer.folder, entry)
    writer.flush()  # TensorBoard looks for tables only in folders that have an event file.
    if not np.isfinite(matrix).all():
        writer.notices.report(f"NaN and infinity in {name}", "the Projector shows them as 0.")


def _declare(folder: str, entry: Any) -> None:
    """Keep the other tables, but none whose file is gone: one such breaks the whole dashboard."""
    path = os.path.join(folder, "projector_config.pbtxt")
    config = ProjectorConfig()
    try:
        text_format.Parse(files.read(path) if files.size(path) else "", config)
    except (text_format.ParseError, UnicodeDecodeError):
        config.Clear()
    tables = {
        old.tensor_name: old
        for old in config.embeddings
        if not old.tensor_path or files.size(os.path.join(folder, old.tensor_path))
    }
    tables[entry.tensor_name] = entry
    updated = ProjectorConfig(embeddings=tables.values())
    if config.model_checkpoint_path:
        updated.model_checkpoint_path = config.model_checkpoint_path
    files.replace(path, text_format.MessageToString(updated).encode())


def _file_stem(name: str) -> str:
    readable = re.sub(r"[^A-Za-z0-9]+", "_", name)[-60:]
    return f"{readable}-{hashlib.sha256(summaries.encode(name)).hexdigest()[:8]}"
