import gc
import weakref

import pandas as pd
import pytest

import recsys
from recsys.framework import tf
from recsys.garbage import collection_paused
from recsys.lifetime import destroy_with


class Cycle:
    def __init__(self):
        self.itself = self


def test_the_collector_is_left_as_it_was_and_loses_no_garbage():
    with pytest.raises(KeyError), collection_paused():
        with collection_paused():
            garbage = weakref.ref(Cycle())
        assert not gc.isenabled()
        raise KeyError

    assert gc.isenabled()
    gc.collect()
    assert garbage() is None


def test_what_the_program_froze_stays_frozen():
    gc.freeze()
    with collection_paused():
        pass

    assert gc.get_freeze_count()


def test_a_table_lives_as_long_as_a_function_that_uses_it():
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [7]), 0)
    destroy_with(table.resource_handle, table.resource_handle)
    handle = tf.identity(table.resource_handle)
    lookup = tf.function(table.lookup).get_concrete_function(tf.TensorSpec([], tf.string))
    del table
    gc.collect()
    assert lookup(tf.constant("a")) == 7

    del lookup
    tf.function(gc.collect, autograph=False)()

    with pytest.raises(tf.errors.NotFoundError):
        tf.raw_ops.LookupTableSizeV2(table_handle=handle)


@pytest.mark.usefixtures("real_loads")
def test_a_program_that_loads_or_evaluates_again_and_again_keeps_no_old_model(shop_run):
    def loaded():
        return sum(issubclass(type(each), tf.Graph) for each in gc.get_objects())

    recsys.load(shop_run)
    first = loaded()

    recsys.load(shop_run)
    assert loaded() <= first
    later = {"user_id": ["u001"], "item_id": ["p003"], "timestamp": ["2025-07-02"]}
    recsys.evaluate(shop_run, pd.DataFrame(later).assign(event="view"), quiet=True)
    assert loaded() < first
