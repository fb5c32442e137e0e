import json
import wave
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from layerscope.cli.flags.inputs import Inputs
from tests.models import tiny


def test_a_folder_is_predicted_in_batches_with_each_row_named(cli):
    names = sorted(["IMG_1.JPG", "my photo.png", "猫.webp", *(f"{index}.png" for index in range(4))])
    Path("photos").mkdir()
    for index, name in enumerate(names):
        Image.fromarray(np.random.default_rng(index).integers(0, 256, (9, 9 + index), np.uint8)).save(f"photos/{name}")
    for clutter in (".DS_Store", "._x.jpg", "Thumbs.db", "clip.MOV"):
        Path("photos", clutter).write_bytes(b"\0")
    ran = cli("predict lenet photos --batch-size 3 --json")
    assert [each["input"] for each in ran.json["samples"]] == [f"photos/{name}" for name in names]
    assert ran.err == "Skipped 1 other item in photos, such as clip.MOV\n"
    for each in ran.json["samples"]:
        (alone,) = cli("predict lenet --json", each["input"]).json["samples"]
        assert each["classes"][0] == pytest.approx(alone["classes"][0], abs=1e-4)


def test_one_broken_photo_does_not_cost_the_others(cli):
    Path("broken.png").write_bytes(Path("a.png").read_bytes()[:200])
    ran = cli("predict lenet a.png broken.png b.png --json")
    assert ran.status == 1
    assert [len(each["classes"]) for each in json.loads(ran.out)["samples"]] == [5, 0, 5]
    assert ran.err.startswith("error: broken.png")


def test_photos_that_come_out_in_different_shapes(cli):
    Image.new("RGB", (40, 20)).save("wide.png")
    assert len(cli("predict net.py:Net a.png wide.png --image-size 16 --json").json["samples"]) == 2


def test_npz_gives_keywords_or_positions(cli):
    one, five = np.ones((1, 1), np.float32), np.full((1, 1), 5, np.float32)
    np.savez("named.npz", b=one, a=five)
    np.savez("placed.npz", one, five)
    for file, expected in (("named.npz", 4), ("placed.npz", -4)):
        assert cli(f"stats net.py:Difference {file} -l @output --json").json["results"]["@output"]["mean"] == expected


def test_npy_as_a_batch_and_as_pixels(cli):
    np.save("batch.npy", np.zeros((3, 1, 32, 32)))
    assert [each["input"] for each in cli("predict lenet batch.npy --json").json["samples"]] == ["[0]", "[1]", "[2]"]
    np.save("a.npy", np.asarray(Image.open("a.png")))
    assert "--pixels" in cli("predict lenet a.npy").error
    (pixels,), (file,) = (cli(f"predict lenet {x} --json").json["samples"] for x in ("a.npy --pixels", "a.png"))
    assert pixels["classes"] == file["classes"]


def test_prompts(cli, tmp_path):
    spec, _ = tiny.gpt2(tmp_path / "gpt2")
    got = cli("activations --json -l transformer.h.0 --tokens -1:", spec, "--text", "a cat", "--text", "the dog").json
    assert [each["input"] for each in got["samples"]] == ["a cat", "the dog"]
    assert got["tokens"][1][-1].strip() == "dog"
    assert got["results"]["transformer.h.0"]["shape"][:2] == [2, 1]


def test_a_pickle_is_never_loaded(cli):
    class Marker:
        def __reduce__(self):
            return Path.touch, (Path("loaded"),)

    np.save("x.npy", np.array([Marker()]))
    np.savez("x.npz", np.array([Marker()]))
    assert "pickled" in cli("predict lenet x.npy").error
    assert "pickled" in cli("predict lenet x.npz").error
    assert not Path("loaded").exists()


@pytest.mark.parametrize("width", [1, 2, 3, 4])
def test_wav_is_mixed_and_scaled(tmp_path, width):
    full = 2 ** (8 * width - 1)
    frames = [(-full, -full), (0, 0), (full // 2, 0), (-full // 2, full // 4)]
    samples = [(value + 128 * (width == 1)).to_bytes(width, "little", signed=width > 1) for value in sum(frames, ())]
    with wave.open(str(tmp_path / "x.WAV"), "wb") as file:
        file.setparams((2, width, 8000, 0, "NONE", ""))
        file.writeframes(b"".join(samples))
    sounds = Inputs([tmp_path / "x.WAV"]).read().value
    assert (sounds.rate, sounds.waveforms[0].tolist()) == (8000, [-1, 0, 0.25, -0.125])


def test_rate_marks_a_waveform_and_text_marks_prompts(tmp_path):
    np.save(tmp_path / "x.npy", [0.5, -0.5])
    sounds = Inputs([tmp_path / "x.npy"], rate=16000).read().value
    assert (sounds.rate, sounds.waveforms[0].tolist()) == (16000, [0.5, -0.5])
    assert Inputs(text=["a", "b c"]).read().value.prompts == ["a", "b c"]
