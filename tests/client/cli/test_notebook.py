import base64
import io
import json
import os
import subprocess
from pathlib import Path

from PIL import Image

TOUR = Path(__file__).parents[3] / "examples" / "tour.ipynb"
EXECUTE = """
import importlib.util, sys, nbclient, nbformat
assert importlib.util.find_spec("torch") is None
nbformat.write(nbclient.execute(nbformat.read(sys.argv[1], 4), timeout=120), "ran.ipynb")
"""


def outputs(path):
    return [each for cell in json.loads(path.read_text("utf-8"))["cells"] for each in cell.get("outputs", ())]


def test_the_tour_runs_without_torch(thin_python, served, tmp_path):
    assert not outputs(TOUR)
    private = {name: str(tmp_path / "jupyter") for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR")}
    path = f"{thin_python.parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | private | {"LAYERSCOPE_SERVER": served, "PATH": path}
    subprocess.run([thin_python, "-c", EXECUTE, TOUR], check=True, cwd=tmp_path, env=environment)

    shown = [each["data"] for each in outputs(tmp_path / "ran.ipynb") if "data" in each]
    pictures = [Image.open(io.BytesIO(base64.b64decode(each["image/png"]))) for each in shown if "image/png" in each]
    assert sum(picture.width > 500 and len(picture.convert("L").getcolors()) > 50 for picture in pictures) >= 3
    assert any("Prediction of lenet: 7" in "".join(each["text/plain"]) for each in shown)
    assert "data:image/png" in (tmp_path / "report.html").read_text("utf-8")
