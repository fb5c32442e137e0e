import json

import numpy as np

import layerscope as ls
from layerscope import cli


def test_evaluate_then_report(served, digits, tmp_path, capsys):
    (digits / "1" / "<b>.png").write_bytes(b"junk")
    out, page = str(tmp_path / "run"), tmp_path / "run.html"
    command = ["evaluate", "lenet", str(digits), "-o", out, "--server", served, "-l", "features.3", "--pool", "max"]
    command += ["--stats", "type=ReLU", "--top", "features.0", "-k", "2"]
    assert cli.run([*command, "--json"]) == 0
    document, run = json.loads(capsys.readouterr().out), ls.open_run(out)
    assert (document["samples"], document["tensors"]["features.3"]["shape"]) == (12, [12, 16])
    assert document["accuracy"] == np.mean(run.predictions == np.array(run.labels, int))
    assert [each["id"] for each in document["unreadable"]] == ["1/<b>.png"]

    assert cli.run(command) == 0
    assert f"Accuracy {run.accuracy:.2%}" in capsys.readouterr().out
    assert cli.run(command[:-2]) == 1
    assert "holds another run" in capsys.readouterr().err

    assert cli.run(["report", out, "-o", str(page)]) == 0
    html = page.read_text(encoding="utf-8")
    assert "1/&lt;b&gt;.png" in html and f"{run.accuracy:.2%}" in html
    assert 'alt="confusion' in html and 'alt="features.0 · top samples' in html
    assert cli.run(["report", str(digits)]) == 1
    assert "holds no run" in capsys.readouterr().err
