from dataclasses import replace

import numpy as np
import pytest

from recsys.config import Config
from recsys.data.sharded_log import LogShard, ShardedLog
from recsys.framework import tf, tf_keras, tfrs
from recsys.models import DataSpec, default_retrieval
from recsys.models.retrieval_data import Batching, Examples, targets_of
from recsys.models.tokenizer import Tokenized
from tests.logs import histories

ITEMS = 400
LOG = histories([[(10 * user + n, n, 1 + n % 2) for n in range(10)] for user in range(30)])
USER_TOKENS = np.arange(30, dtype=np.int32)[:, None] % 3
BATCHING = Batching(
    *(10, 1, 4, 8, 0),
    users=Tokenized(USER_TOKENS, np.zeros((30, 0), "float32"), None),
    items=Tokenized(
        np.arange(2 * ITEMS, dtype=np.int32).reshape(-1, 2) % 6,
        np.random.default_rng(0).standard_normal((ITEMS, 3), "float32"),
        None,
    ),
)


def examples(replicas=1, shards=1, period=0, **options):
    """The last two events of each user are period 1, if that is asked for."""
    logs = [(users[0], LOG.take(users)) for users in np.array_split(np.arange(30), shards)]
    parts = (LogShard(first, log, period * (log.later_events() < 2)) for first, log in logs)
    return Examples(ShardedLog(parts), period, replace(BATCHING, replicas=replicas), **options)


def epochs(made, first=0, count=1, worker=0, workers=1):
    numbers = range(first * made.steps, (first + count) * made.steps)
    return list(map(made.batches(worker, workers), numbers))


def targets(batches):
    return np.concatenate([batch["target"]["item"] for batch in batches]) - 1


@pytest.fixture(scope="module")
def batch():
    return next(iter(examples().endless(0)))


def compiled(batch):
    config = Config(retrieval={"history": 4, "dropout": 0.2})
    model = default_retrieval(DataSpec(31, ITEMS + 1, 3, 6, 1, 0, 3, True, 8, config))
    model(batch)
    return model


def test_the_stock_task_with_its_options_can_stand_in(batch):
    model = compiled(batch)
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
    batches = epochs(examples(shards=shards))
    query = {n: np.concatenate([b["query"][n] for b in batches]) for n in batches[0]["query"]}

    chosen = targets(batches)
    assert sorted(chosen) == list(range(300))
    for target, history in zip(chosen, query["history"] - 1, strict=True):
        first = target // 10 * 10
        assert history.tolist() == [n if n >= first else -1 for n in range(target - 4, target)]
    assert (query["tokens"] == USER_TOKENS[chosen // 10]).all()
    is_known = query["user"] > 0
    assert (query["user"] == chosen // 10 + 1)[is_known].all() and 0.8 < is_known.mean() < 0.97
    for each in batches:
        distinct, inputs = each["distinct_items"]["item"], each["query"]
        assert len(set(distinct)) == len(distinct) and distinct[0] == each["target"]["item"][0]
        assert (distinct[each["candidate_places"]] == each["candidates"]).all()
        assert (distinct[inputs["history_places"]] * inputs["mask"] == inputs["history"]).all()


def test_a_candidates_probability_follows_how_often_it_is_drawn():
    batches = epochs(examples(period=1), count=100)
    drawn = np.concatenate([batch["candidates"] for batch in batches]) - 1
    stated = np.concatenate([batch["candidate_probability"] for batch in batches])

    is_new = drawn % 10 >= 8
    ratio = (is_new.sum() / 60) / ((~is_new).sum() / 240)
    assert stated[is_new].mean() / stated[~is_new].mean() == pytest.approx(ratio, rel=0.05)
    assert stated.max() == 1


def test_a_held_out_event_is_predicted_from_the_periods_before_it():
    batches = epochs(examples(period=1, held_out=True))

    chosen, latest = targets(batches), np.concatenate([b["query"]["history"] for b in batches])
    assert sorted(chosen) == [n for n in range(300) if n % 10 >= 8]
    assert (latest[:, -1] - 1 == chosen // 10 * 10 + 7).all()


def test_workers_share_an_epoch_without_overlap():
    made = examples(replicas=2)

    shares = [targets(epochs(made, 3, 1, worker, 2)) for worker in (0, 1)]
    assert sorted(np.concatenate(shares)) == list(range(300))


def test_workers_take_separate_users_of_a_sharded_log_and_resume_at_any_epoch():
    made = examples(replicas=2, shards=4, period=1)

    def taken(epoch, worker, skip=0):
        return targets(made.endless(epoch, worker, 2).skip(skip).take(made.steps))

    one, other = taken(3, 0), taken(3, 1)
    assert not set(one // 10) & set(other // 10)
    assert len(one) == len(other) == 2 * 60 // 2
    assert np.mean(np.concatenate([one, other]) % 10 >= 8) == pytest.approx(1 / 2, abs=0.06)
    assert taken(2, 0, skip=made.steps).tolist() == one.tolist() != taken(2, 0).tolist()


def test_a_bot_and_dislikes_give_few_or_no_examples():
    log = histories([[(0, n, 1) for n in range(50_000)]] + [[(1, 0, 1), (2, 1, -1), (3, 2, 1)]] * 9)

    assert np.bincount(log.item[targets_of(log, False)]).tolist() == [2000, 0, 0, 9]


def test_a_step_touches_only_the_rows_of_its_batch(batch):
    model = compiled(batch)
    table = model.item_tower.ids.embeddings
    before = table.numpy()

    model.train_step(batch)
    graph = tf.function(model.train_step).get_concrete_function(batch).graph

    used = set(batch["distinct_items"]["item"].numpy() - 1)
    assert set(np.flatnonzero((table.numpy() != before).any(1))) == used
    outputs = [output for op in graph.get_operations() for output in op.outputs]
    assert not [o.name for o in outputs if o.shape.rank and list(o.shape) == table.shape]


def test_the_logged_loss_is_the_mean_of_the_epoch(batch):
    model, batches = compiled(batch), examples().endless(0).take(5)
    model.optimizer.learning_rate = 0.0

    losses = [float(model.compute_loss(each, training=True)) for each in batches]
    assert model.fit(batches, verbose=0).history["loss"] == [pytest.approx(np.mean(losses))]


def test_the_fast_layers_train_as_the_stock_ops_that_a_gpu_gets(batch, monkeypatch):
    model = compiled(batch)

    def step():
        with tf.GradientTape() as tape:
            loss = model.compute_loss(batch, training=True)
        return [tf.convert_to_tensor(g) for g in tape.gradient(loss, model.trainable_variables)]

    def has_sparse_products():
        graph = tf.function(lambda: model(batch, training=True)).get_concrete_function().graph
        return any(op.type == "SparseMatrixMatMul" for op in graph.get_operations())

    fast, was_sparse = step(), has_sparse_products()
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: [kind])

    assert was_sparse and not has_sparse_products()
    for sparse, dense in zip(fast, step(), strict=True):
        assert np.any(dense)
        np.testing.assert_allclose(sparse, dense, rtol=1e-3, atol=1e-3)
