import collections
import warnings

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_recommenders as tfrs
import tf_keras as keras
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from tf_keras import layers

from recsys.callbacks import SafeTensorBoard
from recsys.callbacks.writing import weights
from tests.callbacks import board, toys

pytestmark = pytest.mark.filterwarnings("ignore:Not logged")


def log(folder, model, **options):
    """Return each weight's buckets by path, and each reason for a skip by place."""
    callback = toys.end_epoch(SafeTensorBoard(folder, histogram_freq=1, **options), model)
    found = board.shown(folder / "train", "histograms")
    histograms = {tag.removesuffix("/histogram"): points[0][1] for tag, points in found.items()}
    return histograms, {skip.place: skip.reason for skip in callback.skipped}


def dense():
    layer = layers.Dense(2, use_bias=False)
    layer.build((None, 3))
    return layer


def span(buckets):
    return buckets[0, 0], buckets[-1, 1], buckets[:, 2].sum()


def test_every_numeric_type_has_a_histogram_and_a_picture(tmp_path):
    names = ["float16", "bfloat16", "float64", "int8", "uint8", "int64", "uint32", "uint64", "bool"]
    cargo = {f"of_{name}": toys.frozen(tf.cast([0, 1, 1], name)) for name in names}
    cargo["of_float8"] = toys.frozen(tf.cast([0.0, 1, 1], tf.dtypes.experimental.float8_e5m2))
    cargo["of_qint8"] = toys.frozen(tf.constant([0, 1, 1], tf.qint8))
    cargo["any_shape"] = tf.Variable([0.0, 1, 1], shape=tf.TensorShape(None))
    model = toys.Line(**cargo, wave=toys.frozen([0j, 1j, -1]))

    histograms, skipped = log(tmp_path, model, write_images=True)

    assert skipped == {}
    assert histograms.keys() == {*cargo, "wave/magnitude"}
    assert {span(buckets) for buckets in histograms.values()} == {(0, 1, 3)}
    for [(_, (_, _, png))] in board.shown(tmp_path / "train", "images").values():
        assert tf.io.decode_png(png).numpy().ravel().tolist() == [0, 255, 255]


def test_weights_are_found_once_in_any_container(tmp_path):
    shared, module = dense(), tf.Module()
    module.gain = toys.frozen(2.0)
    unnamed = layers.Layer()
    unnamed.add_weight("scale", (2,))
    unnamed.add_weight("scale", (3,))
    model = toys.Line(
        towers={"user": [shared, (dense(),)], "item": shared},
        pair=collections.namedtuple("Pair", "left right")(dense(), None),
        _private=dense(),
        module=module,
        unnamed=unnamed,
        stack=keras.Sequential([keras.Input((3,)), layers.Dense(1, use_bias=False, name="out")]),
        unbuilt=keras.Sequential([layers.Dense(1)]),
        mean=keras.metrics.Mean(),
        words=[str(i) for i in range(2000)],
    )
    module.owner = model

    histograms, skipped = log(tmp_path, model)

    assert skipped == {}
    assert histograms.keys() == {
        *("towers/user/0/kernel", "towers/user/1/0/kernel", "pair/0/kernel", "private/kernel"),
        *("module/gain", "unnamed/scale", "unnamed/scale_2", "stack/out/kernel"),
    }


def test_the_weights_are_those_that_keras_lists(tmp_path):
    series = keras.Input((4, 3))
    hidden = layers.Bidirectional(layers.GRU(2, return_sequences=True))(series)
    hidden = layers.MultiHeadAttention(1, 2)(hidden, hidden)
    hidden = layers.SpectralNormalization(layers.Conv1D(2, 2))(hidden)
    hidden = layers.TimeDistributed(layers.Dense(2, dtype="mixed_bfloat16"))(hidden)
    hidden = layers.Normalization()(layers.Dropout(0.1)(layers.BatchNormalization()(hidden)))
    model = keras.Model(series, hidden)

    histograms, skipped = log(tmp_path, model)

    wanted = [(w.min(), w.max(), w.size) for w in map(np.asarray, model.get_weights())]
    assert sorted(map(span, histograms.values())) == sorted(wanted)
    assert skipped == {}


def test_lookups_of_every_kind_show_their_size(tmp_path):
    adapted, text = layers.StringLookup(name="colours"), layers.TextVectorization()
    adapted.set_vocabulary(toys.COLOURS)
    text.set_vocabulary(toys.COLOURS)
    table = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, -1)
    table.insert(["a"], tf.constant([1], tf.int64))
    given = layers.IntegerLookup(vocabulary=[5, 6])

    _, skipped = log(tmp_path, toys.Line(adapted=adapted, text=text, given=given, table=table))

    sizes = {tag: points[0][1] for tag, points in board.shown(tmp_path / "train").items()}
    wanted = {"adapted": 5, "text": 6, "given": 3, "table": 1}
    assert sizes == {f"vocabulary_size/{path}": size for path, size in wanted.items()}
    assert len(skipped) == 2
    assert "lookup table" in skipped["adapted/vocabulary (layer 'colours')"]


def test_what_has_no_histogram_is_skipped_alone_and_told_once_in_three_ways(tmp_path):
    index = tfrs.layers.factorized_top_k.BruteForce(name="index")
    index.index(tf.eye(4), tf.constant(toys.COLOURS))
    model = toys.Line(index=index, empty=toys.frozen([]), hurt=toys.frozen([1, np.nan, 2, np.inf]))
    callback = SafeTensorBoard(tmp_path, histogram_freq=1)
    with warnings.catch_warnings(record=True) as told:
        warnings.simplefilter("always")
        for epoch in range(3):
            toys.end_epoch(callback, model, epoch=epoch)

    places = [skip.place for skip in callback.skipped]
    assert sorted(places) == ["empty", "hurt", "index/identifiers"]
    assert [str(w.message) for w in told] == [f"Not logged: {skip}" for skip in callback.skipped]
    texts = board.shown(tmp_path / "train", "text")
    assert {tag: len(points) for tag, points in texts.items()} == {
        f"skipped/{p}": 1 for p in places
    }
    histograms = board.shown(tmp_path / "train", "histograms")
    assert len(histograms["index/candidates/histogram"]) == 3
    assert span(histograms["hurt/histogram"][0][1]) == (1, 2, 2)


def test_a_scann_index_does_not_hide_its_neighbours(tmp_path):
    index = tfrs.layers.factorized_top_k.ScaNN(k=1, num_leaves=2, num_leaves_to_search=2)
    vectors = np.random.default_rng(0).normal(size=(100, 4)).astype("float32")
    index.index(tf.constant(vectors), tf.as_string(tf.range(100)))

    histograms, skipped = log(tmp_path, toys.Line(index=index, after=dense()), write_images=True)

    assert "after/kernel" in histograms
    assert any("identifiers" in place for place in skipped)
    assert len(histograms) - 1 + len(skipped) == len(index.weights)


def test_a_huge_table_keeps_its_count_and_its_outliers(tmp_path):
    table = np.random.default_rng(0).uniform(size=(40_000, 32)).astype("float32")
    table[123, 4], table[39_999, 31], table[7, 7] = -1, 2, np.nan
    variable = tf.Variable(table)
    variable.sparse_read([0])

    histograms, _ = log(tmp_path, toys.Line(table=variable), write_images=True)

    assert span(histograms["table"]) == (-1, 2, table.size - 1)
    assert histograms["table"][[0, -1], 2].min() > 0
    assert histograms["table"][10:20, 2] / table.size == pytest.approx(0.1, abs=0.005)
    [(_, (width, height, _))] = board.shown(tmp_path / "train", "images")["table/image"]
    assert int(height) == 32 < int(width) <= 512


@settings(derandomize=True, deadline=None)
@given(arrays(np.float64, st.integers(1, 40), elements=st.floats()))
def test_buckets_hold_exactly_the_finite_values(data):
    finite = data[np.isfinite(data)]
    extent = weights.measure(data)
    assert extent.finite == finite.size
    if finite.size:
        with np.errstate(all="ignore"):
            buckets = weights.buckets(data, extent)
        assert span(buckets) == (finite.min(), finite.max(), finite.size)
        for left, right, count in buckets:
            inside = (finite > left) & (finite < right)
            assert inside.sum() <= count <= ((finite >= left) & (finite <= right)).sum()
