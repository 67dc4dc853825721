"""The manual's way from a folder to an int8 file."""

import json
import zipfile

import numpy as np
import pytest
from PIL import Image

from model_zoo.preprocessing import Preprocessing
from tests.export.support import run_export
from tests.support import COLOURS, ROOT, commands_in, overridden, write_classes, write_image

COMMANDS = commands_in(ROOT / "docs/distillation.md")


@pytest.mark.parametrize("is_tiny", [True, pytest.param(False, marks=pytest.mark.slow)], ids=["tiny", "as written"])
def test_its_commands_give_a_file_that_knows_the_classes(is_tiny, photos, backbone, cli, tmp_path):
    write_classes(tmp_path / "more_photos", dict.fromkeys(COLOURS, 16), seed=6)
    student = ["--model", "tiny", "--no-use-pretrained", "--input-size", 16, "--lr", 0.03, "--batch-size", 8]
    smaller = {"audit": ["--resume", backbone], "probe": ["--resume", backbone], "train": student}
    for name, *flags in COMMANDS:
        seed = ["--seed", 1] if name == "train" else []
        cli(name, overridden(flags, [*seed, *([*smaller.get(name, []), "-j", 0] if is_tiny else [])]))
    about = json.loads(zipfile.ZipFile("student.tflite").read("model.json"))
    steps, colours = Preprocessing.from_json(about["preprocessing"]), [*COLOURS.values(), (230, 230, 0)]
    files = [write_image(tmp_path / f"new{number}.jpg", colour, seed=1) for number, colour in enumerate(colours)]
    found = run_export("tflite", "student.tflite", np.stack([steps(Image.open(file)) for file in files]))
    assert [about["classes"][index] for index in found["logits"][:3].argmax(1)] == list(COLOURS)
    cli("predict", ["--resume", "student.safetensors", *files, "--json", "top.json"])
    answers = json.loads((tmp_path / "top.json").read_text())
    expected = [row["unknown_score"] for row in answers]
    np.testing.assert_allclose(found["unknown_score"][:3], expected[:3], atol=0.02)
    # The backbone's int8 ranges come from known images, and clip some of a stranger's values.
    assert found["unknown_score"][3] == pytest.approx(expected[3], rel=0.3)
    assert found["unknown"].tolist() == [row["unknown"] for row in answers]
    assert found["unknown"][3]
    # A gate that 12 images have set turns away one known image in 13, and the tiny network's happens to spare these.
    assert found["unknown"][:3].sum() <= (0 if is_tiny else 1)
