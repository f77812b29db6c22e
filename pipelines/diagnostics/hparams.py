"""Chooses the columns of TensorBoard's HParams tab, which would else show every setting."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from tensorboard.backend.event_processing.data_provider import MultiplexerDataProvider
from tensorboard.data.provider import TensorTimeSeries
from tensorboard.plugins.hparams import api_pb2, metadata, plugin_data_pb2

FIGURES = {
    "final/ndcg@10": "NDCG",
    "validation/ndcg@10": "Validation NDCG",
    "best_baseline/ndcg@10": "Baseline NDCG",
    "retrieval/ndcg@10": "Retrieval NDCG",
    "final/recall@10": "Recall",
}


class ColumnProvider(MultiplexerDataProvider):
    """Adds the columns to what the logs hold. In a file, they would show as one more run."""

    def list_tensors(self, ctx: Any = None, *, plugin_name: str, **query: Any) -> Any:
        found = super().list_tensors(ctx, plugin_name=plugin_name, **query)
        rows = [
            metadata.parse_session_start_info_plugin_data(row.plugin_content).hparams
            for tags in found.values()
            if (row := tags.get(metadata.SESSION_START_INFO_TAG))
        ]
        if not rows:
            return found
        content = plugin_data_pb2.HParamsPluginData(experiment=_columns(rows)).SerializeToString()
        columns = TensorTimeSeries(
            max_step=0, max_wall_time=0, plugin_content=content, description="", display_name=""
        )
        return {"": {metadata.EXPERIMENT_TAG: columns}, **found}


def _columns(rows: Sequence[Mapping[str, Any]]) -> Any:
    """The settings that differ or, if none does, those of the models."""
    names = {name for row in rows for name in row}
    differing = [name for name in names if any(row.get(name) != rows[0].get(name) for row in rows)]
    shown = differing or [name for name in names if name.startswith(("retrieval.", "ranker."))]
    return api_pb2.Experiment(
        # A header can wrap only at a space.
        hparam_infos=[{"name": name, "display_name": re.sub("[._]", " ", name)} for name in shown],
        metric_infos=[{"name": {"tag": tag}, "display_name": as_} for tag, as_ in FIGURES.items()],
    )
