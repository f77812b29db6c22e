"""The models of the default recipe. Copy one of these functions to start a recipe of your own."""

from collections.abc import Callable

from recsys.models._fast.layers import FusedUnitNormalization, SparseBag, SparsePooling
from recsys.models._fast.optimizer import SparseOptimizer
from recsys.models._fast.sampled_softmax import SampledSoftmax
from recsys.models.base import Layer
from recsys.models.ranking import DeepCrossNetwork, RankingModel
from recsys.models.specs import DataSpec, RankerSpec
from recsys.models.towers import EmbeddingBag, ItemTower, QueryTower, SequenceEncoder
from recsys.models.two_tower import TwoTowerModel


def default_retrieval(data: DataSpec, encoder: Callable[[], Layer] | None = None) -> TwoTowerModel:
    """`encoder` makes a layer such as a `GRU`, which then reads the history."""
    settings = data.config.retrieval
    model = TwoTowerModel(
        default_query_tower(data, encoder() if encoder else None),
        default_item_tower(data),
        SampledSoftmax(settings.temperature),
    )
    # These towers look a row up once in a step; an encoder may not.
    model.compile(SparseOptimizer(settings.learning_rate, distinct_rows=encoder is None))
    return model


def default_query_tower(data: DataSpec, encoder: Layer | None = None) -> QueryTower:
    settings, seed, features = data.config.retrieval, data.config.seed, None
    if data.num_user_tokens > 1 or data.user_components:
        sizes = data.num_user_tokens, data.user_components, data.dim
        features = SparseBag("user_features", *sizes, seed)
    context = None
    if data.num_context_tokens > 1:
        context = EmbeddingBag("context", data.num_context_tokens, 0, data.dim, seed)
    return QueryTower(
        data.dim,
        SparsePooling(settings.history, data.dim)
        if encoder is None
        else SequenceEncoder(encoder, data.dim, seed),
        features,
        context=context,
        weighted_events=data.weighted_events,
        dropout=settings.dropout,
        normalization=FusedUnitNormalization(),
        seed=seed,
    )


def default_item_tower(data: DataSpec) -> ItemTower:
    settings, seed, features = data.config.retrieval, data.config.seed, None
    if data.num_item_tokens > 1 or data.item_components:
        sizes = data.num_item_tokens, data.item_components, data.dim
        # A batch lists its candidates first. Learning the features from the histories' items as
        # well takes longer and gains next to nothing.
        candidates = settings.batch_size + settings.negatives
        features = SparseBag("item_features", *sizes, seed, trained_lines=candidates)
    return ItemTower(data.num_items, data.dim, features, FusedUnitNormalization(), seed)


def default_ranker(spec: RankerSpec) -> RankingModel:
    return RankingModel(DeepCrossNetwork(spec))
