"""An untrained model on a log that is small enough to work out by hand.

Times are days, the window is 14, and the log ends on day 28.
"""

import numpy as np
import pyarrow as pa

from recsys.config import Config
from recsys.data.requests import RawFeatures, Requests
from recsys.data.scratch import StoredList
from recsys.export.item_tables import count_tables, vector_tables
from recsys.export.signatures import Architecture, ServingModule
from recsys.export.towers import ServingTowers
from recsys.features.shared_terms import term_weights
from recsys.graph.tables import DataProfile, KnownEvents, as_tensor
from recsys.models import DataSpec
from recsys.models.tokenizer import Tokenizer
from recsys.recipe import Recipe
from recsys.schema import Feature
from recsys.serving.bundle.manifest import ServingConfig
from recsys.serving.bundle.model import CandidateFilter, Model
from tests.logs import histories

USERS = [
    [(0, 0, 1), (1, 14, 1), (0, 28, 3)],
    [(0, 27, 1), (1, 28, 1)],
    [(2, 21, 1), (1, 28, -1)],
    [(2, 0, 1), (3, 0, 1)],
]
"""`(item, day, weight)`"""
VECTORS = np.float32([[1, 0], [0.6, 0.8], [0, 1], [-1, 0]])
CONTENT = np.float32([[0, 1, -1, 1], [0.8, 0.6, 0.5, 2], [1, 0, 0, 1], [1, 0, 1, 3]])
QUERY = np.float32([[0.8, -0.6]])
PROFILE = DataProfile(window=14, repeats=True)
RECIPE = Recipe()


def ages(*values):
    return RawFeatures.of(pa.table({"age": values}), [Feature(name="age", type="number")])


def known(users, items=4, end=28, profile=PROFILE):
    catalogue = pa.table({"item_id": np.arange(items), "price": np.arange(items) * 1e5})
    return KnownEvents(StoredList([histories(users)]), catalogue, end, profile)


def tables_of(users, recipe=RECIPE):
    counted = count_tables(known(users), recipe)
    content = {"content": CONTENT, "term_weights": term_weights(CONTENT[:, 3:], 17)}
    return counted | vector_tables(VECTORS, np.ones(4, bool), counted) | content


def build_module(recipe=RECIPE, plans=None, profile=PROFILE):
    tokenizer = Tokenizer([Feature(name="age", type="number")], ages(20, 20, 40, 40))
    config = Config(retrieval={"history": 3})
    spec = DataSpec(1, 5, tokenizer.size, tokenizer.size, 1, 0, 0, True, 2, config)
    towers = ServingTowers(recipe, spec, (tokenizer, tokenizer), PROFILE.tasks)
    architecture = Architecture(recipe, towers, profile, config, plans or {})
    return ServingModule(architecture, tables_of(USERS, recipe))


def bound(module, users=USERS):
    tables = tables_of(users, module.architecture.recipe)
    weights = {name: [as_tensor(table)] for name, table in tables.items()}
    # Every token of a user has the vector (0, 2).
    weights["query_tower"] = [
        np.tile(np.float32([0, 2]), (weight.shape[0], 1))
        if "user_features" in weight.name
        else weight.numpy()
        for weight in module.variables["query_tower"]
    ]
    plans = {name: stage.plan for name, stage in module.stages.items()}
    signatures, variables = module.bind(weights)
    return Model(
        signatures, ServingConfig(repeats=True, end=28, history=99, plans=plans), variables
    )


def rank(model, history, proposed=(), banned=()):
    """The candidates of one user, who is 40 years old."""
    return model.rank(
        "rank",
        Requests(histories([history]), ages(40), np.array([True])),
        CandidateFilter(np.ones(4, bool), np.array(banned, np.int64)),
        queries=QUERY,
        proposed=np.array([proposed], np.int32),
        new_items=CONTENT[:0],
    )
