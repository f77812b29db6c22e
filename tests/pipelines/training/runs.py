"""Small runs: whole, or only as far as their verdict, which spares them the export."""

import json
from contextlib import contextmanager
from unittest import mock

import numpy as np

import recsys
from recsys.data.periods import split_dataset
from recsys.ingest.read import read_dataset
from recsys.pipelines.training import placements, stages
from recsys.pipelines.training.context import Context
from recsys.serving.engine.rules import ListOptions

BRIEF = {"retrieval": {"epochs": 1}, "ranker": {"epochs": 2}}


@contextmanager
def main_list_only():
    """For a run that is not about the other placements, which would be a sixth of its time."""
    stand_ins = {"gather": None, "select": placements.Placements(), "evaluate": {}}
    with mock.patch.multiple(placements, **{n: lambda *_, v=v: v for n, v in stand_ins.items()}):
        yield


def train(events, out, settings=None, **options):
    config = recsys.Config(**BRIEF | (settings or {}))
    return recsys.train(events, out=out, config=config, quiet=True, **options)


def judged(events, settings=None, strategy=None, **tables):
    config = recsys.Config(**BRIEF | (settings or {}))
    data = split_dataset(read_dataset(events, config=config, **tables))
    return stages.test(stages.fit(data, Context(strategy=strategy)))


def final_lists(tested, **rules):
    """The item ids of each user's list, from the model that would be exported."""
    final = stages.finish(tested)
    data, ids = final.data, final.catalogue.ids.to_numpy(zero_copy_only=False)
    users = np.arange(len(data.users))
    found = final.pipeline(**rules).lists(data.requests(users, data.last), ListOptions())
    lists = [ids[found["row"][found["request"] == user]].tolist() for user in users]
    return dict(zip(data.users.column(0).to_pylist(), lists, strict=True))


def metrics_of(run):
    return json.loads((run / "metrics.json").read_text())


def ndcg(metrics, system):
    return metrics["systems"][system]["ndcg@10"]["value"]
