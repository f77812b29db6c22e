"""`recsys evaluate`: a trained model and the baselines, on events that came after it."""

from typing import TYPE_CHECKING

import numpy as np

from recsys.data.dataset import Events
from recsys.data.histories import Histories
from recsys.data.ingest.read import TableInput, read_events
from recsys.errors import InputError
from recsys.evaluation.ground_truth import GroundTruth, Holdout
from recsys.evaluation.results import LaterEvaluation
from recsys.pipelines.progress import Progress
from recsys.serving.bundle.manifest import read_manifest
from recsys.serving.registry.locate import locate

if TYPE_CHECKING:
    from recsys.serving.engine.service import Service

MOST_USERS = 30_000


def evaluate(run: str, events: TableInput, progress: Progress) -> LaterEvaluation:
    folder = locate(run)
    manifest = read_manifest(folder)
    with progress.stage("Reading"):
        read = read_events(events, manifest.data)
    end = manifest.behaviour.end
    is_later = np.ones(len(read), bool) if end is None or read.time is None else read.time > end
    if not is_later.any():
        raise InputError(
            "There are no events after the last one that the model was trained on. "
            "Give later events: earlier ones would flatter it."
        )
    with progress.stage("Loading the model"):
        from recsys.evaluation.comparison import compare
        from recsys.evaluation.scoring import score
        from recsys.serving.bundle.load import open_bundle
        from recsys.serving.engine.rules import Rules
        from recsys.serving.engine.service import Service, catalogue_of

        bundle = open_bundle(folder, manifest)
        service = Service(bundle, catalogue_of(bundle), Rules())
    holdout = _holdout(service, read, is_later)
    with progress.stage("Scoring", len(holdout)) as task:
        scored = score(service.pipeline, holdout, task.advance)
    result = compare(scored, holdout, service.catalogue, "Give events of more days.")
    earlier = {"not after training": int((~is_later).sum())} if not is_later.all() else {}
    notices = list(read.notices)
    if len(holdout) < len(read.user_ids):
        notices.append(
            f"{len(holdout):,} of the file's {len(read.user_ids):,} users were scored: those whom "
            f"the model knows and who had positive feedback, and at most {MOST_USERS:,}."
        )
    served, rejected = manifest.metrics["served"], read.rejected | earlier
    return {"window": "later", **result, "served": served, "rejected": rejected, "notices": notices}


def _holdout(service: "Service", events: Events, is_later: np.ndarray) -> Holdout:
    rows = service.catalogue.rows_of(events.item_ids.to_pylist())
    # An item that the model does not know is still relevant, and one that every system misses.
    rows[rows < 0] = len(service.catalogue) + np.arange((rows < 0).sum())
    times = np.zeros(len(events), np.int64)
    later = Histories.pack(
        len(events.user_ids), events.user, rows[events.item], times, events.weight
    )
    requests = service.requests(events.user_ids)
    repeats = service.bundle.manifest.behaviour.repeats
    truth = GroundTruth.of(later.select(is_later), requests.histories, repeats)
    return Holdout(requests, truth).sample(MOST_USERS, seed=0)
