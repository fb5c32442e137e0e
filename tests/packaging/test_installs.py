"""Each way of installing, in a new environment outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.packaging.installing import environment, run

FLOORS = ["protobuf==5.27.2", "grpcio==1.67.1", "numpy==1.26.4"]


def newest_python():
    found = [shutil.which(f"python3.{minor}") for minor in range(20, 11, -1)]
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv")).glob("versions/3.1[2-9]*/bin/python")
    working = (each for each in [*found, *sorted(pyenv, reverse=True)] if each)
    return next((each for each in working if not subprocess.run([each, "-V"], capture_output=True).returncode), None)


def test_the_wheel_is_typed_and_holds_only_the_three_packages(packages):
    names = zipfile.ZipFile(packages["wheel"]).namelist()
    packaged = {"layerscope", "layerscope_server", "layerscope_models"}
    assert {name.partition("/")[0] for name in names if ".dist-info" not in name} == packaged
    assert {f"{package}/py.typed" for package in packaged} <= set(names)


@pytest.mark.parametrize("kind", ["wheel", "sdist", "git"])
def test_the_demo_runs_from(packages, installed, kind, tmp_path):
    scripts = installed if kind == "wheel" else environment(tmp_path / "env", "--no-deps", packages[kind], borrow=True)
    where = run(scripts / "python", "-c", "import layerscope_server as it; print(it.__file__)", cwd=tmp_path)
    assert where.startswith(str(scripts.parent))
    assert re.fullmatch(r"layerscope \d+\.\d+\.\d+\n", run(scripts / "layerscope", "--version"))
    assert "61,706" in run(scripts / "layerscope", "demo", cwd=tmp_path)
    assert len(list(tmp_path.glob("layerscope-demo/**/*.png"))) >= 12
    completing = {"_LAYERSCOPE_COMPLETE": "complete_bash", "COMP_WORDS": "layerscope act", "COMP_CWORD": "1"}
    assert run(scripts / "layerscope", env=os.environ | completing).split() == ["activations"]


@pytest.mark.parametrize("age", ["oldest", "newest"])
def test_the_thin_client_beside(packages, served, age, tmp_path):
    python = sys.executable if age == "oldest" else newest_python()
    if python is None:
        pytest.skip("needs a Python newer than 3.11")
    pins = FLOORS if age == "oldest" and sys.version_info < (3, 13) else []
    scripts = environment(tmp_path / "env", packages["wheel"], *pins, python=python)
    script = f"""
import numpy as np, layerscope as ls
[getattr(ls, name) for name in ls.__all__]
net, x = ls.connect({served!r}).model("lenet"), np.random.default_rng(0).random((600, 1, 32, 32))
run = net.evaluate(x, ls.tensors("classifier.4"), ls.stats(), out="run", batch_size=600)
assert np.array_equal(run.tensor("classifier.4"), net.activations(x)["classifier.4"])
net.grids(x).save("pictures"), run.stats.save("stats.png")
"""
    run(scripts / "python", "-c", script, cwd=tmp_path)
    assert "lenet" in run(scripts / "layerscope", "models", "--server", served)


@pytest.mark.parametrize("platforms", [["win_amd64"], ["macosx_14_0_arm64"]])
def test_the_thin_client_needs_no_compiler_on(packages, platforms, tmp_path):
    wanted = ["--python-version", "3.12", "--only-binary", ":all:", *(f"--platform={each}" for each in platforms)]
    plan = run(sys.executable, "-m", "pip", "install", "--dry-run", "--target", tmp_path, *wanted, packages["wheel"])
    assert "Would install" in plan and "torch" not in plan.rpartition("Would install")[2]
