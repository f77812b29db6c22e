"""`python -m ... LISTS ARGUMENTS`: the command, with ready lists in place of a model.

With `--out`, it waits half way through, to be killed.
"""

import sys
import threading

import pyarrow.compute as pc
import pyarrow.parquet as pq

from recsys.pipelines.cli import main
from recsys.serving.batch.local import LocalRunner

lists = pq.read_table(sys.argv.pop(1))


def ready_lists(runner, requests):
    ids = requests.user_ids
    if "--out" in sys.argv and ids[0] in lists["user_id"][len(lists) // 2 :].unique():
        threading.Event().wait()
    return lists.filter(pc.is_in(lists["user_id"], ids))


LocalRunner.services, LocalRunner._lists = None, ready_lists
main()
