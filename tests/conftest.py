"""Small trained runs that all tests share."""

import gc
import os
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import settings

# Tests of the callbacks use `tf.keras` in the process that also trains.
os.environ["TF_USE_LEGACY_KERAS"] = "1"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
# The test workers keep the cores busy, and further threads would only spin.
os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import recsys
from recsys.data.synthetic import generate_shop
from recsys.devices import without_grappler
from recsys.garbage import collection_paused
from tests import logs

pytest_plugins = ["tests.model_cache", "tests.services", "tests.workers"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure():
    """Without bytecode, each child process would compile the project's code again."""
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    sys.dont_write_bytecode = False


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    with collection_paused():
        return (yield)


def pytest_collection_modifyitems(items):
    """Slow files come first, so that quick ones fill the gaps at the end.

    The second makes three shared runs, while the other worker has two files that need none.
    """
    slow = ("test_tutorials", "test_kinds_of_log", "test_released", "tests/pipelines/")
    slow += ("tests/serving/", "test_experiment", "test_docs", "test_garbage")
    items.sort(key=lambda test: [*(part in test.nodeid for part in slow), True].index(True))


@pytest.fixture(autouse=True)
def short_collections():
    """Without this, each collection would search TensorFlow and all shared models, for seconds."""
    gc.freeze()
    yield
    gc.collect()


@pytest.fixture(scope="session", autouse=True)
def one_stack_for_all_ops():
    """TensorFlow records the Python stack of each op that it traces, and pytest's is deep.

    Set RECSYS_TEST_STACKS to have a failing op say where it was made.
    """
    with pytest.MonkeyPatch.context() as patch:
        tf_stack = sys.modules.get("tensorflow.python.util.tf_stack")
        if tf_stack and "RECSYS_TEST_STACKS" not in os.environ:
            stack = tf_stack.extract_stack()
            patch.setattr(tf_stack, "extract_stack", lambda stacklevel=1: stack)
        yield


@pytest.fixture(scope="session", autouse=True)
def plain_graphs():
    """A test's graph runs too seldom to repay its optimisation."""
    with without_grappler() if "tensorflow" in sys.modules else nullcontext():
        yield


@pytest.fixture(scope="session")
def runs(tmp_path_factory):
    """Set RECSYS_TEST_RUNS to keep the shared runs between calls of pytest."""
    kept = os.environ.get("RECSYS_TEST_RUNS")
    base = tmp_path_factory.getbasetemp()
    base = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    return Path(kept) if kept else base / "runs"


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    generate_shop(**logs.SHOP).write(folder)
    return folder


@pytest.fixture(scope="session")
def shop_run(shop, runs):
    tables = {"items": shop / "items.csv", "users": shop / "users.csv"}
    return _trained(runs / "shop", shop / "events.csv", ranker_epochs=2, profile=True, **tables)


@pytest.fixture(scope="session")
def films_run(runs):
    return _trained(runs / "films", logs.films())


@pytest.fixture(scope="session")
def news_run(runs):
    return _trained(runs / "news", logs.news(), epochs=1, ranker_epochs=3)


@pytest.fixture(scope="session")
def feed_run(runs):
    events, items = logs.feed()
    return _trained(runs / "feed", events, items=items.drop(columns=["poor", "suits"]))


# These are loaded once in each process, so a test that changes one must load its own.
@pytest.fixture(scope="session")
def shop_model(shop_run):
    return recsys.load(shop_run)


@pytest.fixture(scope="session")
def films_model(films_run):
    return recsys.load(films_run)


@pytest.fixture(scope="session")
def news_model(news_run):
    return recsys.load(news_run)


@pytest.fixture(scope="session")
def feed_model(feed_run):
    return recsys.load(feed_run)


def _trained(out, events, epochs=4, ranker_epochs=None, **options):
    with FileLock(out.with_suffix(".training")):
        if not (out / "metrics.json").exists():
            ranker = {"epochs": ranker_epochs} if ranker_epochs else {}
            config = recsys.Config(retrieval={"epochs": epochs}, ranker=ranker)
            recsys.train(events, out=out, config=config, overwrite=True, quiet=True, **options)
    return out
