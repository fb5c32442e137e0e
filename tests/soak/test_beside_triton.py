"""tritonclient pins libraries that we share, so it gets an environment of its own."""

import subprocess
import sys
import venv

from tests.conftest import ROOT


def test_tritonclient_imports_beside_us_in_either_order(served, tmp_path):
    venv.create(tmp_path)
    python = tmp_path / "bin/python"
    install = [sys.executable, "-m", "pip", "--python", python, "install", "--quiet", "--no-compile"]
    subprocess.run([*install, ROOT, "tritonclient[grpc]"], check=True, capture_output=True)
    for modules in ("tritonclient.grpc, layerscope", "layerscope, tritonclient.grpc"):
        script = f"import {modules}; print(layerscope.connect({served!r}).models()[0].name)"
        assert subprocess.check_output([python, "-c", script], text=True) == "lenet\n"
