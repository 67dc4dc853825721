"""`eval` and `predict` on our own exports give what they give on the model file."""

import json
import shutil
import struct
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from flatbuffers.table import Table

from imgclsmob_tp import Config, UserError, calibrate, evaluate, export, predict, train
from tests.export.support import assert_same_answers, exported, leaves
from tests.support import ROOT, write_classes

KINDS = ["onnx", "tflite", "savedmodel"]
RELEASED = ROOT / "tests" / "released"


@pytest.fixture(scope="module")
def held_out(tiny_settings, tmp_path_factory):
    """A folder with a calibrated model of two classes, whose validation images were a share of `data`."""
    root = tmp_path_factory.mktemp("held_out")
    data = write_classes(root / "data", {"blue": 24, "red": 24})
    train(Config(**tiny_settings | {"data_dir": data, "val_fraction": 0.25, "save_dir": root / "run"}))
    calibrate(Config(resume=root / "run", data_dir=data, num_data_workers=0), root / "model.safetensors")
    return root


@pytest.fixture(scope="module")
def tflite(held_out):
    export(Config(resume=held_out / "model.safetensors"), "tflite", held_out / "model.tflite")
    return held_out / "model.tflite"


@pytest.mark.parametrize("kind", KINDS)
def test_a_calibrated_export_keeps_its_split_and_answers(kind, held_out, tflite, colours):
    model = held_out / "model.safetensors"
    other = tflite if kind == "tflite" else exported(model, kind, "shipped")
    result = assert_same_answers(model, other, colours / "val", data_dir=held_out / "data", calc_flops=True)
    assert result["samples"] == result["calibration"]["images"] == 12
    assert {each["unknown"] for each in predict(Config(resume=other, num_data_workers=0), colours / "val")} == {
        True,
        False,
    }


@pytest.mark.parametrize("kind", ["onnx", *(pytest.param(kind, marks=pytest.mark.slow) for kind in KINDS[1:])])
def test_several_labels(kind, reference, lights):
    run = reference(data_dir=lights, multi_label=True)
    other = exported(run / "best.safetensors", kind, "shipped")
    assert "mean_average_precision" in assert_same_answers(run, other, lights / "val.csv", data_dir=lights)


@pytest.mark.parametrize("name", ["model.onnx", "model.tflite", "saved"])
def test_the_first_release_s_exports(name, cli):
    shipped, data = RELEASED / "f7dbc1d" / "exports" / name, RELEASED / "1" / "packed"
    results = []
    for model in (RELEASED / "1" / "run", shipped):
        printed = cli("eval", {"resume": model, "data_dir": data, "json": "out.json", "num_data_workers": 0})
        results.append(json.loads(Path("out.json").read_text()))
    del results[0]["params"]
    assert leaves(results[1]) == pytest.approx(leaves(results[0]), abs=1e-4)
    assert "does not record the images that it has trained on" in printed


def test_an_export_keeps_the_split_and_the_images_that_were_trained_on(held_out, cli, colours):
    run, flags = held_out / "run", {"resume": "shipped", "num_data_workers": 0}
    exported(run / "best.safetensors", "onnx", "shipped")
    assert_same_answers(run, "shipped", colours / "val" / "red", data_dir=held_out / "data")
    assert "WARNING" not in cli("eval", flags | {"data_dir": held_out / "data"})
    assert "are not scored" in cli("eval", flags | {"val_data": held_out / "data"})


def test_an_export_is_compared_with_its_model(held_out, tflite):
    config = Config(resume=held_out / "model.safetensors", data_dir=held_out / "data", num_data_workers=0)
    assert evaluate(config, compare=tflite)["compare"]["difference"] == 0


@pytest.mark.parametrize("kind", ["tflite", "onnx"])
def test_an_export_is_scored_without_tensorflow(kind, held_out, tflite, colours):
    model = tflite if kind == "tflite" else exported(held_out / "model.safetensors", kind, "shipped")
    Path("broken.jpg").write_text("x")
    command = [sys.executable, "-X", "importtime", "-m", "imgclsmob_tp", "predict", "--resume", model]
    command += ["--batch-size", "1", "-j", "0", "broken.jpg", colours / "val/red/000.jpg"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout.split("\n")[1].split()[-1]) == (1, "red")
    assert "| tensorflow\n" not in done.stderr.replace("  ", "")
    assert " tensorflow.python" not in done.stderr


def test_tflite_names_its_labels_as_the_task_library_reads_them(tflite):
    model = schema.ModelT.InitFromPackedBuf(tflite.read_bytes(), 0)
    (entry,) = (each for each in model.metadata if each.name == b"TFLITE_METADATA")
    data = model.buffers[entry.buffer].data.tobytes()
    assert data[4:8] == b"M001"

    def tables(table, field):
        at = table.Offset(4 + 2 * field)
        return [Table(data, table.Indirect(table.Vector(at) + 4 * index)) for index in range(table.VectorLen(at))]

    def name(table):
        return table.String(table.Pos + table.Offset(4)).decode()

    (graph,) = tables(Table(data, struct.unpack_from("<I", data)[0]), 3)
    outputs = tables(graph, 3)
    assert [name(each) for each in tables(graph, 2)] == ["images"]
    assert (len(outputs), name(outputs[0])) == (len(model.subgraphs[0].outputs), "probabilities")
    assert zipfile.ZipFile(tflite).read(name(tables(outputs[0], 6)[0])) == b"blue\nred\n"


def test_what_an_export_cannot_do_is_said(tflite, held_out, cli, tiny):
    image = held_out / "data/red/000.jpg"
    for flags, message in [
        (["--input-size", 32], "input size is fixed"),
        (["--embeddings", "e.npz"], "gives no embeddings"),
        (["--heatmaps", "maps"], "gives no heatmaps"),
        (["--json", tflite], "would replace one of the inputs"),
    ]:
        assert message in cli("predict", ["--resume", tflite, image, *flags], status=2)
    for model in (tflite, RELEASED / "f7dbc1d/exports/saved"):
        assert "only eval, predict" in cli("train", tiny(resume=model), status=2)
        assert "only eval, predict" in cli("export", {"resume": model, "format": "onnx", "output": "x"}, status=2)


@pytest.mark.parametrize("name", ["model.onnx", "model.tflite", "saved/saved_model.pb"])
def test_a_cut_export_is_named(name, colours):
    shutil.copytree(RELEASED / "f7dbc1d" / "exports", "shipped")
    path = Path("shipped", name)
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(UserError, match=f"shipped/{name.split('/')[0]}"):
        predict(Config(resume=Path("shipped", name.split("/")[0])), colours / "val/red/000.jpg")


def test_a_saved_model_that_writes_files_is_not_run():
    @tf.function(input_signature=[tf.TensorSpec((None, None, None, 3), tf.uint8, "images")], autograph=False)
    def serve(images):
        tf.io.write_file(str(Path("written").absolute()), "x")
        return {"logits": tf.zeros((1, 3))}

    tf.saved_model.save(tf.Module(), "saved", serve)
    shutil.copytree(RELEASED / "f7dbc1d/exports/saved/assets", "saved/assets", dirs_exist_ok=True)
    with pytest.raises(UserError, match="WriteFile"):
        predict(Config(resume="saved"), np.zeros((8, 8, 3), np.uint8))
    assert not Path("written").exists()
