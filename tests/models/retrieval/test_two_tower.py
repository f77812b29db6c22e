from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from recsys.data.requests import RawFeatures
from recsys.data.sharded_log import LogShard, ShardedLog
from recsys.models.framework import tf, tf_keras, tfrs
from recsys.models.optimizer import SparseOptimizer
from recsys.models.retrieval import towers
from recsys.models.retrieval.examples import Batching, Examples, targets_of
from recsys.models.retrieval.sampled_softmax import SampledSoftmax
from recsys.models.retrieval.towers import TowerConfig
from recsys.models.retrieval.two_tower import TwoTowerModel
from recsys.models.tokenizer import Tokenizer
from recsys.models.vector_features import FIXED_POINT
from recsys.schema import Feature
from tests.logs import histories

ITEMS = 400
LOG = histories([[(10 * user + n, n, 1 + n % 2) for n in range(10)] for user in range(30)])
USER_TOKENS = np.arange(30, dtype=np.int32)[:, None] % 3


def examples(size=10, replicas=1, shards=1, period=0):
    """The last two events of each user are period 1, if that is asked for."""
    logs = [(users[0], LOG.take(users)) for users in np.array_split(np.arange(30), shards)]
    parts = (LogShard(first, log, period * (log.later_events() < 2)) for first, log in logs)
    return Examples(ShardedLog(parts), period, USER_TOKENS, Batching(size, replicas, 4, 8, seed=0))


def compiled(static=False, **options):
    shape = TowerConfig(
        ITEMS, 6, 3, dim=8, history=4, weighted_events=True, dropout=0.2, seed=0, static=static
    )
    components = np.random.default_rng(0).normal(0, FIXED_POINT, (ITEMS, 3))
    tokens = np.hstack([np.arange(2 * ITEMS).reshape(-1, 2) % 6, components]).astype(np.int32)
    model = TwoTowerModel(replace(shape, item_components=3), tokens, 0.1, None)
    model.fix_shapes(next(iter(examples().dataset(0))))
    model.compile(SparseOptimizer(0.002, model.tables, static), **options)
    return model


@pytest.mark.parametrize("temperature", [0.02, 1.0])
def test_the_loss_and_its_gradient_are_those_of_cross_entropy(temperature):
    rng = np.random.default_rng(0)
    vectors = [towers.unit(tf.constant(rng.normal(size=(n, 3)), "float32")) for n in (6, 9)]
    weights, drawn = np.float32([1, 2] * 3), np.logspace(-8, 1, 9, dtype=np.float32)
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(vectors)
        ours = SampledSoftmax(temperature)(*vectors, weights, drawn)
        scores = tf.matmul(*vectors, transpose_b=True) / temperature - np.log(drawn)
        stock = tf.nn.sparse_softmax_cross_entropy_with_logits(np.arange(6), scores)
        stock = tf.reduce_mean(stock * weights)

    assert float(ours) == pytest.approx(float(stock), rel=1e-5)
    for pair in zip(tape.gradient(ours, vectors), tape.gradient(stock, vectors), strict=True):
        np.testing.assert_allclose(*pair, atol=1e-5 / temperature)


def test_the_stock_task_with_its_options_can_stand_in():
    model, batch = compiled(), next(iter(examples().dataset(0)))
    ours = float(model.compute_loss(batch))
    model.task = tfrs.tasks.Retrieval(temperature=0.1)
    assert ours == pytest.approx(float(model.compute_loss(batch)) / 10, rel=1e-4)

    everything = tf_keras.metrics.TopKCategoricalAccuracy(k=3)
    model.task = tfrs.tasks.Retrieval(
        temperature=0.1,
        num_hard_negatives=2,
        remove_accidental_hits=True,
        batch_metrics=[everything],
    )
    assert 0 < float(model.compute_loss(batch)) / 10 < ours
    assert float(everything.result()) == pytest.approx(1)


@pytest.mark.parametrize("shards", [1, 4])
def test_an_epoch_predicts_each_event_once_from_the_events_before_it(shards):
    made = examples(shards=shards)
    batches = list(made.dataset(0).take(made.steps).as_numpy_iterator())

    targets = np.concatenate([batch["candidates"][:10] for batch in batches])
    assert sorted(targets) == list(range(300))
    for target, history in zip(targets, np.vstack([b["history"] for b in batches]), strict=True):
        assert history.tolist() == [
            n if n >= target // 10 * 10 else -1 for n in range(target - 4, target)
        ]
    tokens = np.vstack([batch["user_tokens"] for batch in batches])
    assert (tokens == USER_TOKENS[targets // 10]).all()
    expected = np.log(10 / 300 + 8 / 300)
    assert batches[0]["log_probability"] == pytest.approx(expected)


def test_workers_share_an_epoch_without_overlap():
    made = examples(replicas=2)
    shares = [made.dataset(3, worker, 2).take(made.steps) for worker in (0, 1)]

    targets = [batch["candidates"][:10].numpy() for share in shares for batch in share]
    assert sorted(np.concatenate(targets)) == list(range(300))


def test_workers_take_separate_users_of_a_sharded_log_and_resume_at_any_epoch():
    made = examples(replicas=2, shards=4, period=1)

    def targets(epoch, worker, skip=0):
        batches = made.dataset(epoch, worker, 2).skip(skip).take(made.steps)
        return np.concatenate([batch["candidates"][:10] for batch in batches])

    one, other = targets(3, 0), targets(3, 1)
    assert not set(one // 10) & set(other // 10)
    assert len(one) == len(other) == 2 * 60 // 2
    assert np.mean(np.concatenate([one, other]) % 10 >= 8) == pytest.approx(1 / 2, abs=0.06)
    assert targets(2, 0, skip=made.steps).tolist() == one.tolist() != targets(2, 0).tolist()


def test_a_bot_and_dislikes_give_few_or_no_examples():
    log = histories([[(0, n, 1) for n in range(50_000)]] + [[(1, 0, 1), (2, 1, -1), (3, 2, 1)]] * 9)

    assert np.bincount(log.item[targets_of(log, False)]).tolist() == [2000, 0, 0, 9]


def test_a_step_touches_only_the_rows_of_its_batch():
    model, batch = compiled(), next(iter(examples().dataset(0)))
    table = model.item_tower.ids.embeddings
    before = table.numpy()

    graph = tf.function(model.train_step).get_concrete_function(batch).graph
    model.train_step(batch)

    used = set(batch["candidates"].numpy()) | set(batch["history"].numpy().ravel())
    assert set(np.flatnonzero((table.numpy() != before).any(1))) == used - {-1}
    outputs = [output for op in graph.get_operations() for output in op.outputs]
    assert not [o.name for o in outputs if o.shape.rank and list(o.shape) == table.shape]


def test_the_logged_loss_is_the_mean_of_the_epoch():
    model, batches = compiled(), examples().dataset(0).take(5)
    model.optimizer.learning_rate = 0.0

    losses = [float(model.compute_loss(batch, training=True)) for batch in batches]
    assert model.fit(batches, verbose=0).history["loss"] == [pytest.approx(np.mean(losses))]


def test_the_written_gradients_are_the_tapes_for_the_plain_ops_that_a_gpu_gets(monkeypatch):
    batch, for_cpu = next(iter(examples().dataset(0))), compiled()
    with monkeypatch.context() as patch:
        patch.setattr(tf.config, "get_visible_devices", lambda kind: [kind])
        for_gpu = compiled()

    def gradients(model):
        with tf.GradientTape() as tape:
            loss = model.compute_loss(batch, training=True)
        return [tf.convert_to_tensor(g) for g in tape.gradient(loss, model.trainable_variables)]

    def has_sparse_products(model):
        graph = tf.function(model.compute_loss).get_concrete_function(batch).graph
        return any(op.type == "SparseMatrixMatMul" for op in graph.get_operations())

    assert [has_sparse_products(model) for model in (for_cpu, for_gpu)] == [True, False]
    written = gradients(for_cpu)
    stock = tfrs.tasks.Retrieval(temperature=0.1)
    monkeypatch.setattr(towers, "_unit_in_training", towers.unit)
    monkeypatch.setattr(tf, "custom_gradient", lambda function: lambda *x: function(*x)[0])
    monkeypatch.setattr(for_gpu.task, "call", lambda *x, **named: stock(*x, **named) / 10)
    for sparse, dense in zip(written, gradients(for_gpu), strict=True):
        assert np.any(dense)
        np.testing.assert_allclose(sparse, dense, rtol=1e-3, atol=1e-3)


def test_the_step_compiles_with_xla_and_has_static_shapes_and_no_strings():
    batches = examples().dataset(0).take(3)
    model = compiled(static=True, jit_compile=True)
    first = next(iter(batches))
    before = float(model.compute_loss(first))
    assert before == pytest.approx(float(compiled().compute_loss(first)), rel=1e-4)

    model.fit(batches, epochs=5, verbose=0)

    assert float(model.compute_loss(first)) < before / 2
    graph = tf.function(model.compute_loss).get_concrete_function(first, training=True).graph
    outputs = [output for op in graph.get_operations() for output in op.outputs]
    assert all(o.dtype != tf.string and o.shape.is_fully_defined() for o in outputs)


def test_tokens_cover_every_feature_type_and_missing_cells():
    kinds = {"brand": "category", "tags": "list", "title": "text", "price": "number"}
    features = [Feature(name=name, type=kind) for name, kind in kinds.items()]
    columns = {
        "brand": ["Añil", "AÑIL", "rare", None],
        "tags": [["a b", "c"], ["a b"], [], None],
        "title": ["Red 茶 mug", "red, 绿茶!", "", None],
        "price": [1.0, 1e300, 3.0, None],
    }
    cells = RawFeatures.of(pa.table(columns), features)

    tokens, quantiles = Tokenizer(features, cells).table(cells)

    sets = [set(row[row > 0]) for row in tokens]
    assert len(sets[0] & sets[1]) == 4
    assert [len(tokens) for tokens in sets] == [5, 5, 1, 0]
    assert quantiles[0] < quantiles[2] < quantiles[1] <= 1
    assert quantiles[3] == 0
