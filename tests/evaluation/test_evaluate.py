import json
import shutil

import numpy as np
import pytest
from PIL import Image

import model_zoo
from imgclsmob_tp import Config, evaluate
from tests.support import metrics, write_classes


@pytest.mark.parametrize(("towers", "batch", "workers"), [(0, None, 0), (2, 4, 1), (3, 5, 0), (8, 23, 0), (4, 1, 2)])
def test_the_error_is_the_networks_own_on_any_towers(towers, batch, workers, tmp_path):
    data = write_classes(tmp_path / "data", {"0": 9, "3": 7, "6": 7})
    net = model_zoo.get_model("tiny", num_classes=8, seed=3)
    net.save("net.safetensors")
    files = sorted(data.glob("*/*"))
    top5 = np.argsort(-net(np.stack([net.preprocess(Image.open(file)) for file in files])).numpy())[:, :5]
    hits = top5 == np.array([[int(file.parent.name)] for file in files])
    config = Config(
        resume="net.safetensors", data_dir=data, num_gpus=towers, batch_size=batch, num_data_workers=workers
    )
    result = evaluate(config)
    assert (result["samples"], result["top1_error"]) == (23, np.mean(~hits[:, 0]))
    assert 0 < result["top5_error"] == np.mean(~hits.any(axis=1)) < 1


def test_a_run_folder_means_its_best_model(trained, colours, cli, tmp_path):
    printed = cli("eval", {"resume": trained, "data_dir": colours, "json": "new/out.json", "calc_flops": True})
    result = json.loads((tmp_path / "new" / "out.json").read_text())
    assert result["top1_error"] == min(row["val_error_top1"] for row in metrics(trained)) == 0
    assert result["macs"] == 8 * 8 * 27 * 8 + 4 * 4 * 72 * 8 + 8 * 3
    assert "best.safetensors" in printed
    assert "23,064" in printed


def test_a_missing_class_shifts_nothing(trained, colours, tmp_path):
    shutil.copytree(colours / "val" / "red", tmp_path / "val" / "red")
    (tmp_path / "val" / "green").mkdir()
    result = evaluate(Config(resume=trained, data_dir=tmp_path))
    assert (result["samples"], result["top1_error"]) == (8, 0)


def test_an_unknown_class_is_an_error(trained, cli, tmp_path):
    printed = cli("eval", {"resume": trained, "val_data": write_classes(tmp_path / "x", {"redd": 1})}, status=2)
    assert "redd/000.jpg" in printed
    assert "Did you mean red" in printed


def test_random_weights_are_not_scored(colours, cli):
    assert "--use-pretrained" in cli("eval", {"model": "resnet18", "data_dir": colours}, status=2)


def test_a_split_is_remembered(tiny, colours, cli):
    settings = tiny(data_dir=colours / "train", val_fraction=0.25)
    cli("train", settings)
    result = evaluate(Config(resume=settings["save_dir"] / "last.safetensors", data_dir=colours / "train"))
    row = metrics(settings["save_dir"])[-1]
    assert (result["samples"], result["top1_error"]) == (12, row["val_error_top1"])


def test_the_input_and_logging_flags_take_effect(trained, colours, cli, tmp_path):
    flags = {"input_size": 20, "resize_inv_factor": 0.5, "batch_size": 5, "log_interval": 2, "log_packages": "cv2"}
    cli("eval", {"resume": trained, "data_dir": colours, "save_dir": "out", "logging_file_name": "my.log"} | flags)
    logged = (tmp_path / "out" / "my.log").read_text()
    for expected in ("input 20x20", "crop 0.5", " 10/23", " 20/23", "cv2 ", "top-1 error"):
        assert expected in logged


def test_only_the_figures_that_suit_the_task_are_printed(trained, colours, cli, tmp_path):
    printed = cli("eval", {"resume": trained, "data_dir": colours, "json": "out.json", "num_data_workers": 0})
    titles = [line.split("  ")[0] for line in printed.splitlines() if "(95%" in line or "  95%: " in line]
    assert titles == ["top-1 error", "balanced accuracy", "macro F1"]
    assert {"loss", "auc", "macro_recall", "calibration_error"} <= json.loads(
        (tmp_path / "out.json").read_text()
    ).keys()


def test_a_target_called_label_has_plain_columns_and_one_epoch_has_no_curves(tiny, colours, cli, tmp_path):
    settings = tiny(target="label", num_epochs=1)
    cli("train", settings)
    model = ["--resume", settings["save_dir"], "-j", 0]
    cli("predict", [*model, "--csv", "answers.csv", colours / "val" / "red"])
    cli("eval", [*model, "--data-dir", colours, "--predictions", "rows.csv", "--report", "report.html"])
    assert (tmp_path / "answers.csv").read_text().startswith("file,label,name,probability,label_2,")
    assert (tmp_path / "rows.csv").read_text().startswith("file,label,predicted,probability,correct,label_probability,")
    assert "training curves" not in (tmp_path / "report.html").read_text().lower()


def test_an_empty_config_file_is_named_before_the_missing_data(cli, tmp_path):
    (tmp_path / "empty.yaml").touch()
    printed = cli("train", {"config": "empty.yaml", "model": "resnet18"}, status=2)
    assert printed.index("empty.yaml is empty") < printed.index("No flag or config file names the data")
