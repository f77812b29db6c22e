import gc
import weakref

import pytest

from recsys.garbage import collection_paused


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
    try:
        with collection_paused():
            pass
        assert gc.get_freeze_count()
    finally:
        gc.unfreeze()
