"""Turns raw feature cells into tokens, with the same ops in training and in the SavedModel."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys.data.arrays import FloatArray, IntArray
from recsys.data.requests import LIST_SEPARATOR, RawFeatures, number_columns
from recsys.models.framework import tf
from recsys.models.vector_features import PrincipalComponents
from recsys.schema import Feature

MOST_TERMS = 16
"""Of a list or a text, only this many first values or words count."""
MOST_VOCABULARY = 50_000
BUCKETS = 16
ROWS_AT_ONCE = 50_000


class Tokenizer(tf.Module):
    """Gives each row a fixed number of tokens, where 0 is a missing or unknown value.

    A term needs two rows to get a token: with one, it could only repeat that row's id.
    After the tokens come the row's vectors, as `components` numbers in fixed point, so that one
    table of integers holds all that a tower is told.
    """

    def __init__(self, features: Sequence[Feature], known: RawFeatures) -> None:
        super().__init__()
        self.size = 1
        self.text_width, self.input_width = known.text.shape[1], known.numbers.shape[1]
        self.terms = []
        self.numbers = []
        self.vectors = []
        worded = [feature for feature in features if not feature.is_numeric]
        for column, feature in enumerate(worded):
            vocabulary, width = _vocabulary(known.text[:, column], feature.type)
            if vocabulary:
                self.terms.append(_Terms(column, feature.type, vocabulary, self.size, width))
                self.size += len(vocabulary)
        for feature, span in number_columns(features).items():
            if feature.type == "vector":
                self.vectors.append(PrincipalComponents.fit(span.start, known.numbers[:, span]))
            else:
                self.numbers.append(_Buckets(_edges(known.numbers[:, span.start]), self.size))
                self.size += BUCKETS
        self.number_width = len(self.numbers)
        self.components = sum(vector.width for vector in self.vectors)
        self.width = sum(terms.width for terms in self.terms) + self.number_width + self.components

    @property
    def specs(self) -> tuple[tf.TensorSpec, tf.TensorSpec]:
        text = tf.TensorSpec([None, self.text_width], tf.string)
        return text, tf.TensorSpec([None, self.input_width], tf.float32)

    def __call__(self, text: tf.Tensor, numbers: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Tokens `[n, width]`, and each number's quantile from -1 to 1, `[n, number_width]`."""
        rows = tf.shape(numbers)[0]
        tokens = [tf.zeros([rows, 0], tf.int32), *(terms(text) for terms in self.terms)]
        quantiles = [tf.zeros([rows, 0])]
        for column, buckets in enumerate(self.numbers):
            token, quantile = buckets(numbers[:, column])
            tokens.append(token[:, None])
            quantiles.append(quantile[:, None])
        tokens += [vector(numbers) for vector in self.vectors]
        return tf.concat(tokens, 1), tf.concat(quantiles, 1)

    def table(self, cells: RawFeatures) -> tuple[IntArray, FloatArray]:
        """The same for a whole table, in parts."""
        parts = []
        for start in range(0, max(len(cells.text), 1), ROWS_AT_ONCE):
            rows = slice(start, start + ROWS_AT_ONCE)
            parts.append(self(tf.constant(cells.text[rows], tf.string), cells.numbers[rows]))
        tokens, quantiles = zip(*parts, strict=True)
        return np.concatenate(tokens), np.concatenate(quantiles)


class _Terms(tf.Module):
    def __init__(self, column: int, kind: str, terms: list[str], first: int, width: int) -> None:
        super().__init__()
        self.column, self.kind, self.width = column, kind, width
        tokens = tf.range(first, first + len(terms), dtype=tf.int32)
        self.table = tf.lookup.StaticHashTable(
            tf.lookup.KeyValueTensorInitializer(terms, tokens), 0
        )

    def __call__(self, text: tf.Tensor) -> tf.Tensor:
        terms = _split(text[:, self.column], self.kind)
        tokens = terms.with_values(self.table.lookup(terms.values))
        return tokens.to_tensor(shape=[None, self.width])


class _Buckets(tf.Module):
    def __init__(self, edges: Sequence[float], first: int) -> None:
        super().__init__()
        self.edges, self.first = tuple(edges), first

    def __call__(self, values: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        missing = tf.math.is_nan(values)
        above = values[:, None] > tf.constant(self.edges, tf.float32)
        bucket = tf.reduce_sum(tf.cast(above, tf.int32), 1)
        quantile = tf.cast(bucket, tf.float32) * (2 / len(self.edges)) - 1
        return tf.where(missing, 0, bucket + self.first), tf.where(missing, 0.0, quantile)


def _edges(values: FloatArray) -> list[float]:
    present = values[~np.isnan(values)]
    shares = np.arange(1, BUCKETS) / BUCKETS
    edges = np.quantile(present, shares, method="lower") if len(present) else [0.0]
    return np.unique(edges).tolist()


def _split(cells: tf.Tensor, kind: str) -> tf.RaggedTensor:
    cells = tf.strings.lower(cells, encoding="utf-8")
    if kind != "text":
        return tf.strings.split(cells, LIST_SEPARATOR)
    # Chinese and Japanese put no spaces between words, so each character is a term.
    cells = tf.strings.regex_replace(cells, r"(\p{Han})", r" \1 ")
    return tf.strings.split(tf.strings.regex_replace(cells, r"[^\pL\pM\pN]+", " "))


def _vocabulary(cells: np.ndarray, kind: str) -> tuple[list[str], int]:
    """The commonest terms, and how many a row has at most."""
    parts, width = [], 1
    for start in range(0, len(cells), ROWS_AT_ONCE):
        terms = _split(tf.constant(cells[start : start + ROWS_AT_ONCE], tf.string), kind)
        terms = terms[:, :MOST_TERMS]
        parts.append(pa.array(terms.values.numpy(), pa.binary()))
        width = max(width, int(terms.row_lengths().numpy().max()))
    counted = pc.value_counts(pa.chunked_array(parts, pa.binary()))
    table = pa.table({"term": counted.field("values"), "rows": counted.field("counts")})
    table = table.filter((pc.field("rows") > 1) & (pc.field("term") != b""))
    table = table.sort_by([("rows", "descending"), ("term", "ascending")])
    return table["term"][:MOST_VOCABULARY].to_pylist(), width
