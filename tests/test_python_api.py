"""The commands as functions."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import imgclsmob_tp
from imgclsmob_tp import Config, UserError, predict
from imgclsmob_tp.cli.flags import config_from
from tests.support import write_image


@pytest.fixture
def model(trained):
    return Config(resume=trained, num_data_workers=0)


def test_predict_gives_what_the_command_writes(model, colours, cli):
    cli("predict", ["--resume", model.resume, "-j", 0, "--json", "out.json", colours / "val"])
    assert predict(model, colours / "val") == json.loads(Path("out.json").read_text())


def test_images_in_memory_give_what_their_files_do(model):
    plain, turned, grey = write_image(Path("a.png"), (200, 90, 90), size=(40, 20)), Path("b.png"), Path("c.png")
    exif = Image.Exif()
    exif[274] = 6
    Image.open(plain).convert("RGBA").transpose(Image.Transpose.ROTATE_90).save(turned, exif=exif)
    Image.open(plain).convert("L").save(grey)
    pixels, levels = np.asarray(Image.open(plain)), np.asarray(Image.open(grey))
    inputs = [plain, Image.open(plain), Image.open(turned), pixels, str(grey), levels, levels.astype(np.uint16) * 257]
    found = predict(model, inputs, embeddings=True)
    assert [each["file"] for each in found] == ["a.png", "a.png", "b.png", None, "c.png", None, None]
    for each, same in zip(found, [0, 0, 0, 0, 4, 4, 4], strict=True):
        np.testing.assert_allclose(each["embedding"], found[same]["embedding"], atol=1e-6)
    assert found[0]["top"][0]["label"] == "red"
    assert [len(predict(model, each)) for each in (pixels, np.stack([pixels] * 3), iter([plain]), [])] == [1, 3, 1, 0]


def test_an_unreadable_image_keeps_its_place(model, colours):
    found = predict(model, ["missing.jpg", colours / "val/red/000.jpg"])
    assert (found[0].keys(), found[1]["top"][0]["label"]) == ({"file", "error"}, "red")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (np.zeros((8, 8, 3), np.float32), "which value is white"),
        (np.zeros((3, 8, 8), np.uint8), "last"),
        (b"bytes", "not bytes"),
        ([None], "must be one image"),
    ],
)
def test_an_array_is_never_guessed_at(given, message, model):
    with pytest.raises(UserError, match=message):
        predict(model, given)


@pytest.mark.parametrize(
    "changes", [{}, {"model": "vit_small_patch16_224"}, {"num_epochs": 2, "lr": 0.5, "resume": "a.safetensors"}]
)
def test_a_recipe_is_read_as_the_command_reads_it(changes):
    by_flags = config_from({"config": Path("finetune")} | changes, "train")
    assert Config.from_file("finetune", **changes).given() == by_flags.given()
    assert by_flags.given().items() > changes.items()


def test_a_file_of_one_s_own_and_bad_names():
    Path("mine.yaml").write_text("lr: 1e-2\nnum-epochs: 3")
    assert Config.from_file(Path("mine.yaml"), num_epochs=4).given() == {"lr": 0.01, "num_epochs": 4}
    with pytest.raises(UserError, match="Did you mean finetune"):
        Config.from_file("fintune")
    with pytest.raises(UserError, match="must be one of savedmodel"):
        imgclsmob_tp.export(Config(), "coreml", "out")


def test_probe_audit_and_the_table(model, trained, colours):
    config = Config(resume=trained, data_dir=colours, num_data_workers=0, save_dir="runs/probed")
    probed = imgclsmob_tp.probe(config)
    (run,) = imgclsmob_tp.list_runs()
    assert (run["folder"], run["status"], run["command"]) == (probed["folder"], "finished", "probe")
    assert run["best"]["val_error_top1"] == probed["top1_error"]
    assert imgclsmob_tp.audit(config, csv="audit.csv")["suspects"] == []
    assert Path("audit.csv").read_text().count("\n") == 1 + 48 + 23


def test_check_pack_and_models_give_what_their_commands_write(colours, cli):
    def written(command, *flags):
        cli(command, [*flags, "--json", "out.json"])
        return json.loads(Path("out.json").read_text())

    data, flags = Config(data_dir=colours, num_data_workers=0), ["--data-dir", colours, "-j", 0]
    assert imgclsmob_tp.check(data, sheet="sheet.png") == written("check", *flags)
    assert Image.open("sheet.png").width > 100
    packed = imgclsmob_tp.pack(data, "a", format="tfrecord", shard_size=30)
    assert packed == written("pack", *flags, "--output", "b", "--format", "tfrecord", "--shard-size", 30)
    assert Path("a/train-00001-of-00002.tfrecord").read_bytes() == Path("b/train-00001-of-00002.tfrecord").read_bytes()
    with pytest.raises(UserError, match="quality"):
        imgclsmob_tp.pack(data, "c", quality=0)
    found = imgclsmob_tp.find_models("resnet*", max_params=12e6, sort="error")
    assert found == written("models", "resnet*", "--max-params", "12M", "--sort", "error")
