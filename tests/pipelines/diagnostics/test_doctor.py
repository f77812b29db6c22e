import json
from importlib import metadata

import pytest

from recsys.pipelines.cli import app as cli
from recsys.pipelines.diagnostics import doctor
from recsys.pipelines.diagnostics.probes import PROBES


def checks(capsys, status):
    assert cli.run(["doctor", "--json"]) == status
    report = json.loads(capsys.readouterr().out)
    assert report["ok"] == (status == 0)
    return {check["name"]: check for check in report["checks"]}


def test_this_installation_is_sound(capsys):
    found = checks(capsys, 0)

    assert {"ScaNN", "SavedModel", "TensorBoard"} <= set(found)
    assert {check["status"] for check in found.values()} == {"ok"}


def test_a_crash_and_a_broken_import_each_get_a_remedy(tmp_path, monkeypatch, capsys):
    (tmp_path / "tensorflow.py").write_text("import os; os.kill(os.getpid(), 9)")
    (tmp_path / "xprof.py").write_text("raise ImportError('half installed')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    names = ("TensorFlow", "Profiler", "Charts")
    monkeypatch.setattr(doctor, "PROBES", {name: PROBES[name] for name in names})

    found = checks(capsys, 1)

    assert [found[name]["status"] for name in names] == ["fault", "fault", "ok"]
    assert "crashed" in found["TensorFlow"]["detail"]
    assert "half installed" in found["Profiler"]["detail"]
    assert "AVX" in found["TensorFlow"]["remedy"]


@pytest.mark.parametrize(
    ("package", "version", "status", "said"),
    [
        ("setuptools", "82.0", 1, "setuptools is 82.0, but <81 is needed"),
        ("duckdb", None, 1, "duckdb is missing"),
        ("apache-beam", None, 0, 'pip install ".[beam]"'),
    ],
)
def test_versions_are_held_to_the_requirements(monkeypatch, capsys, package, version, status, said):
    def installed(name, real=metadata.version):
        if name == package and version is None:
            raise metadata.PackageNotFoundError(name)
        return version if name == package else real(name)

    monkeypatch.setattr(metadata, "version", installed)
    monkeypatch.setattr(doctor, "PROBES", {})

    assert cli.run(["doctor"]) == status
    assert said in capsys.readouterr().out
