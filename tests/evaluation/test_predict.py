import csv
import json
from pathlib import Path

import numpy as np
import pytest
import scipy.special
from PIL import Image

import model_zoo
from tests.support import COLOURS, SHARED, needs_shared_data, write_image


@pytest.fixture
def predict(trained, cli):
    return lambda *arguments, status=0: cli("predict", ["--resume", trained, *arguments], status)


def files_in(path):
    return [row["file"] for row in json.loads(Path(path).read_text())]


def test_every_output_has_the_networks_own_numbers(predict, trained, colours):
    single = write_image(Path("=one.png"), COLOURS["red"])
    outputs = ["--json", "out.json", "--csv", "out.csv", "--embeddings", "out.npz"]
    printed = predict(
        single, "--top-k", 2, colours / "val", *outputs, "--num-gpus", 2, "--device", "cpu", "--batch-size", 5
    )
    assert printed.startswith("Wrote 24 predictions to out.json and out.csv and out.npz.\n\nOf 24 images")
    files = [single, *sorted((colours / "val").glob("*/*"))]
    net = model_zoo.load(trained / "best.safetensors")
    images = np.stack([net.preprocess(Image.open(file)) for file in files])
    probabilities = scipy.special.softmax(net(images), 1)

    rows = json.loads(Path("out.json").read_text())
    assert files_in("out.json") == list(map(str, files))
    for row, own in zip(rows, probabilities, strict=True):
        expected = [(net.classes[place], pytest.approx(own[place], abs=1e-5)) for place in np.argsort(-own)[:2]]
        assert [(each["label"], each["probability"]) for each in row["top"]] == expected
    with Path("out.csv").open() as file:
        table = list(csv.DictReader(file))
    assert table[0]["file"] == "'=one.png"
    assert [float(row["probability_2"]) for row in table] == [row["top"][1]["probability"] for row in rows]
    saved = np.load("out.npz")
    assert saved["files"].tolist() == list(map(str, files))
    np.testing.assert_allclose(saved["embeddings"], net.features(images), atol=1e-5)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list.txt", "a.jpg\r\nb b.jpg\r\n"),
        ("list.csv", "\ufefffilename\na.jpg\nb b.jpg"),
        ("list.csv", "id;path;note\n1;a.jpg;x\n2;b b.jpg;"),
        ("list.csv", "file,label\na.jpg,unheard of\nb b.jpg,"),
        ("list.json", '["a.jpg", "b b.jpg"]'),
        ("list.jsonl", '{"image": "a.jpg"}\n{"image": "b b.jpg"}'),
    ],
)
def test_manifests_need_no_labels(name, text, predict):
    images = [str(write_image(Path("sub") / each)) for each in ("a.jpg", "b b.jpg")]
    Path("sub", name).write_text(text)
    predict(f"sub/{name}", "--json", "out.json")
    assert files_in("out.json") == images


def test_an_unreadable_file_is_reported_and_the_rest_go_on(predict):
    write_image(Path("in/\x1b[2Jgood.jpg"), COLOURS["green"])
    Path("in/bad.jpg").write_text("no image")
    printed = predict("gone.jpg", "in", "--json", "out.json", "--embeddings", "out.npy", status=1)
    assert all(
        part in printed for part in ("gone.jpg: No such file", "bad.jpg: it is not", "2 of the 3 images", "%  green")
    )
    assert "\x1b" not in printed
    assert files_in("out.json") == ["in/\x1b[2Jgood.jpg"]
    assert np.load("out.npy").shape == (1, 8)
    predict("gone.jpg", "--json", "out.json", status=2)
    assert len(files_in("out.json")) == 1


def test_mistakes_are_refused(predict, cli):
    write_image(Path("a.jpg"))
    Path("list.csv").write_text("a.jpg")
    Path("empty").mkdir()
    assert "would replace" in predict("list.csv", "--csv", "list.csv", status=2)
    assert "must end in .npz" in predict("a.jpg", "--embeddings", "out.txt", status=2)
    assert "is a folder" in predict("a.jpg", "--json", "empty", status=2)
    assert "no images in empty" in predict("empty", status=2)
    assert "--use-pretrained" in cli("predict", ["--model", "resnet18", "a.jpg"], status=2)


@needs_shared_data
def test_a_pretrained_model_names_a_photo(cli):
    photo = min((SHARED / "imagenet200" / "val").glob("*/*"))
    lines = cli("predict", ["--model", "resnet18", "--use-pretrained", photo]).splitlines()
    assert len(lines) == 6
    assert lines[1].endswith("%  tench")
