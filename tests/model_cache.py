"""A plugin by which each model loads once in a process, whatever copies of it the tests open."""

import pytest

from recsys.serving.bundle.manifest import checksums
from recsys.serving.bundle.model import Model


@pytest.fixture(scope="session", autouse=True)
def loaded_models():
    """Loading a SavedModel takes seconds."""
    models, load = {}, Model.load

    def cached(folder, *arguments, **options):
        key = repr((checksums(folder), arguments, options))
        if key not in models:
            models[key] = load(folder, *arguments, **options)
        return models[key]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Model, "load", cached)
        yield load


@pytest.fixture
def real_loads(loaded_models, monkeypatch):
    """For a test of loading itself."""
    monkeypatch.setattr("recsys.serving.bundle.model.Model.load", loaded_models)
