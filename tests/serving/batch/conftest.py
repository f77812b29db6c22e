import pytest

import recsys
from recsys.serving.bundle.manifest import read_manifest
from recsys.serving.bundle.model import Model

_models = {}


@pytest.fixture(autouse=True)
def models_load_once(monkeypatch):
    """Loading a SavedModel takes seconds, and most jobs here use the same one."""
    load = Model.load

    def cached(folder, *arguments, **options):
        files = read_manifest(folder.parent, verify=False).files
        key = tuple(checksum for name, checksum in files.items() if name.startswith("model/"))
        if key not in _models:
            _models[key] = load(folder, *arguments, **options)
        return _models[key]

    monkeypatch.setattr(Model, "load", cached)


@pytest.fixture
def model(shop_run, models_load_once):
    return recsys.load(shop_run)
