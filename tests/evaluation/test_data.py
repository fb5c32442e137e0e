import itertools
import os

import numpy as np
import pytest
import torch
from PIL import Image

import layerscope as ls
from layerscope._channel import Channel
from layerscope.evaluation.link import Link
from layerscope.evaluation.parcels import Parcel, pack
from layerscope.runs.classes import Targets
from layerscope.v1.evaluate_pb2 import Evaluation
from tests.oracle import hooked
from tests.toys import pictures, small_cnn


def test_a_folder_with_classes_clutter_and_damage(serve, digits, tmp_path, capsys):
    (digits / "0" / "00.png").rename(digits / "0" / "猫 1.PNG")
    for name in (".DS_Store", "0/._x.jpg", "1/Thumbs.db", "notes.txt", "1/cut.jpg"):
        (digits / name).write_bytes(b"junk")
    (digits / "2" / "gone.png").symlink_to("nowhere")
    (digits / "2" / "loop").symlink_to(digits)
    net = serve("lenet")
    run = net.evaluate(digits, ls.tensors("@input"), out=tmp_path / "run", batch_size=5)
    assert [each.id for each in run.unreadable] == ["1/cut.jpg", "2/gone.png"]
    assert "2 samples could not be read" in capsys.readouterr().err
    assert len(run.ids) == 12 and "0/猫 1.PNG" in run.ids
    assert run.labels == [name[0] for name in run.ids]
    files = [digits / name for name in run.ids]
    np.testing.assert_array_equal(run.tensor("@input"), net.activations(files, "@input")["@input"])
    predicted, truth = net.predict(files).probabilities.argmax(1), np.array(run.labels, int)
    np.testing.assert_array_equal(run.predictions, predicted)
    assert run.accuracy == (predicted == truth).mean()
    pairs = itertools.product(run.confusion.classes, repeat=2)
    assert run.confusion.counts.ravel().tolist() == [((truth == a) & (predicted == b)).sum() for a, b in pairs]


def test_unmatched_classes_give_no_accuracy_until_they_are_stated(serve, digits, tmp_path):
    net = serve(small_cnn(), image={"size": 10})
    run = net.evaluate(digits, out=tmp_path / "run")
    assert run.accuracy is None and run.confusion is None and "classes=" in run.class_mapping
    run = net.evaluate(digits, out=tmp_path / "run", classes={"0": 4, "1": 2, "2": 0})
    assert run.targets.tolist() == [4] * 4 + [2] * 4 + [0] * 4


@pytest.mark.parametrize(
    ("names", "labels", "expected"),
    [
        (["Golden_Retriever", "tabby"], ["tabby, tabby cat", "golden retriever", "crane"], [1, 0]),
        (["crane"], ["crane", "crane", "dog"], None),
        (["cat", "dog", "fox"], [], None),
        (["0", "1", "2"], [], [0, 1, 2]),
        (["1", "2", "3"], [], None),
        (["0", "1", "2"], ["2", "1", "0"], [2, 1, 0]),
        (["0", "1", "2"], ["1", "2", "3"], None),
    ],
)
def test_class_names_are_matched_only_where_that_is_certain(names, labels, expected):
    found = Targets(names, labels, 3, None).of(names)
    assert (found if found is None else found.tolist()) == expected


def test_stated_classes_apply_to_labels_that_are_numbers(serve, tmp_path):
    model, x, labels = small_cnn().eval(), pictures(4), [0, 1, -100, 1]
    best = int(hooked(model, x)["fc"][1].argmax())
    net = serve(model)
    run = net.evaluate((x, labels), out=tmp_path, classes={0: 3, 1: best})
    assert run.targets.tolist() == [3, best, -1, best] and run.accuracy >= 1 / 3
    assert net.evaluate((x, labels), out=tmp_path, classes={0: 3}).accuracy is None


def test_a_missing_name_in_a_column_of_labels_is_no_label(serve, tmp_path):
    labels, classes = np.array([None, "cat", np.nan, "dog"], object), {"cat": 0, "dog": 1}
    run = serve(small_cnn()).evaluate(pictures(4), out=tmp_path, labels=labels, ids=torch.arange(4), classes=classes)
    assert (run.ids, run.labels, run.targets.tolist()) == ([0, 1, 2, 3], [None, "cat", None, "dog"], [-1, 0, -1, 1])


@pytest.mark.parametrize("path", ["~nobody's/photos", "a" * 500])
def test_an_odd_path_is_not_found(serve, tmp_path, path):
    with pytest.raises(ls.NotFound):
        serve(small_cnn()).evaluate(path, out=tmp_path)


def test_a_remote_folder_equals_a_local_one_and_stays_under_its_root(served, digits, tmp_path):
    probes = ls.tensors("@output"), ls.top("@output", k=2)
    with ls.connect(served) as scope, pytest.raises(ls.NotFound, match="--datasets"):
        scope.model("lenet").evaluate(ls.remote(digits), out=tmp_path / "none")
    from layerscope._seam import serve

    server = serve("lenet", listen="127.0.0.1:0", datasets=[digits.parent])
    try:
        with ls.connect(server.address) as scope:
            net = scope.model("lenet")
            local = net.evaluate(digits, *probes, out=tmp_path / "local")
            (tmp_path / "private").mkdir()
            Image.new("L", (28, 28)).save(tmp_path / "private" / "x.png")
            (digits / "2" / "link.png").symlink_to(tmp_path / "private" / "x.png")
            (digits / "3").symlink_to(tmp_path / "private")
            remote = net.evaluate(ls.remote("digits"), *probes, out=tmp_path / "remote")
            with pytest.raises(ls.NotFound):
                net.evaluate(ls.remote("../private"), out=tmp_path / "outside")
        channel = Channel(server.address)
        with Link(channel, Evaluation(model="lenet", dataset="digits"), 0, None) as link:
            files = [b"../../private/x.png", os.fsencode(tmp_path / "private" / "x.png"), b"3/x.png"]
            assert len(next(link.answers(iter([Parcel(pack(None, files=files))]))).done.unreadable) == 3
        channel.close()
    finally:
        server.stop()
    assert (remote.ids, remote.labels) == (local.ids, local.labels)
    assert [each.id for each in remote.unreadable] == ["2/link.png"]
    np.testing.assert_array_equal(remote.tensor("@output"), local.tensor("@output"))
    assert remote.top("@output").sheet().data == local.top("@output").sheet().data


def test_a_stream_reads_little_ahead_and_survives_a_reused_buffer(serve):
    model, x, drawn = small_cnn().eval(), pictures(10), []

    outputs = [hooked(model, pair)["fc"] for pair in x.split(2)]

    def endless():
        buffer = torch.empty(2, 3, 10, 10)
        for index in itertools.count():
            drawn.append(index)
            yield buffer.copy_(x[index % 5 * 2 :][:2]), ["猫", "dog"]

    with serve(model).stream(endless(), ls.tensors("fc"), ls.grids("stem")) as batches:
        for index, batch in enumerate(itertools.islice(batches, 4)):
            expected = outputs[index]
            np.testing.assert_array_equal(batch.results["fc"], expected)
            assert (batch.ids, batch.labels) == ([2 * index, 2 * index + 1], ["猫", "dog"])
            assert batch.predictions.tolist() == expected.argmax(1).tolist()
            assert isinstance(batch.results["stem"], ls.Grid)
    assert len(drawn) <= 7


def test_a_text_file_as_windows_saves_it(tmp_path):
    from layerscope.evaluation.data import read_data

    (path := tmp_path / "prompts.txt").write_bytes("\ufeffone \r\n\r\n \r\n東京\u2028two\r\nthree".encode())
    assert read_data(path).ids == ["one", "東京\u2028two", "three"]


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (np.zeros((0, 3, 10, 10)), {}, "no samples"),
        (iter([]), {}, "no batches"),
        (3, {}, "cannot take batches"),
        (np.zeros((2, 3, 10, 10)), {"ids": ["a"]}, "1 ids and 2 samples"),
        ([np.zeros((2, 3, 10, 10))], {"ids": list("abc")}, "3 ids and 2 samples"),
        ([(np.zeros((2, 3, 10, 10)), [1, 2, 3])], {}, "2 samples and 3 labels"),
        ([(np.zeros(1),) * 3], {}, "3 parts"),
        (np.zeros((2, 3, 10, 10)), {"batch_size": 0}, "batch_size=0"),
        (np.zeros((2, 3, 10, 10)), {"batchsize": 2}, "nearest: batch_size"),
        (np.zeros((2, 3, 10, 10)), {"classes": {"cat": "0"}}, "classes= is not valid"),
        (np.zeros((2, 3, 10, 10)), {"retry": None}, "retry=None"),
        (np.zeros((2, 3, 10, 10)), {"ids": {"a", "b"}}, "in order"),
        ([b"junk", b"more"], {}, "no recipe"),
    ],
)
def test_bad_data_is_refused(serve, tmp_path, data, options, message):
    with pytest.raises(ls.InvalidInput, match=message):
        serve(small_cnn()).evaluate(data, out=tmp_path, **options)
