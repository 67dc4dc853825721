"""What `eval` writes beside its figures."""

import csv
import json
import shutil
import tracemalloc
from pathlib import Path

import model_zoo
from imgclsmob_tp import Config, evaluate
from tests.support import write_classes, write_image


def test_predictions_have_a_row_an_image_and_no_formula(trained, colours, cli):
    data = shutil.copytree(colours / "val", Path("val"))
    write_image(data / "red" / "really blue.jpg", (40, 40, 220), seed=7)
    (data / "green" / "broken.jpg").write_text("no image")
    lines = [f"{path},{path.parent.name}" for path in sorted(data.glob("*/*"))]
    write_image(Path("=cmd().jpg"), (220, 40, 40))
    Path("list.csv").write_text("\n".join(["file,label", *lines, "=cmd().jpg,red"]))
    printed = cli("eval", {"resume": trained, "val_data": "list.csv", "predictions": "out.csv", "json": "out.json"})
    with Path("out.csv").open() as file:
        rows = {row["file"]: row for row in csv.DictReader(file)}
    assert len(rows) == 26
    assert rows["'=cmd().jpg"]["correct"] == "1"
    assert list(rows["val/green/broken.jpg"].values())[1:] == ["green", *[""] * 8]
    wrong = rows["val/red/really blue.jpg"]
    assert (wrong["label"], wrong["predicted"], wrong["correct"]) == ("red", "blue", "0")
    assert float(wrong["label_probability"]) < float(wrong["probability"])
    result = json.loads(Path("out.json").read_text())
    assert (result["top1_error"], result["most_confused"]) == (
        1 / 25,
        [{"label": "red", "predicted": "blue", "count": 1}],
    )
    assert "95%: 0.71% to 19.54%" in printed
    assert "would replace" in cli("eval", {"resume": trained, "val_data": "list.csv", "predictions": "list.csv"}, 2)


def test_a_comparison_matches_classes_by_name(trained, tiny, colours, cli):
    Path("classes.txt").write_text("red\nblue\ngreen")
    cli("train", other := tiny(classes="classes.txt", num_epochs=8, batch_size=8))
    cli("train", poor := tiny(num_epochs=1, lr=1e-9))
    scoring = {"resume": trained, "data_dir": colours, "num_data_workers": 0}
    assert "could be chance" in cli("eval", scoring | {"compare": other["save_dir"]})
    comparison = evaluate(Config(**scoring), compare=poor["save_dir"] / "last.safetensors")["compare"]
    assert comparison["significant"]
    assert comparison["difference"] == comparison["top1_error"] == comparison["only_first_right"] / 23
    assert "no model file, run folder" in cli("eval", scoring | {"compare": "gone.safetensors"}, status=2)


def test_memory_is_bounded_with_40000_classes(tmp_path):
    model_zoo.get_model("tiny", num_classes=40_000, seed=0).save("wide.safetensors")
    image = write_classes(tmp_path, {"x": 1}) / "x" / "000.jpg"
    Path("list.csv").write_text("file,label\n" + "".join(f"{image},{20 * number}\n" for number in range(2000)))
    tracemalloc.start()
    config = Config(resume="wide.safetensors", val_data="list.csv", num_data_workers=1, batch_size=16)
    result = evaluate(config, predictions="out.csv", report="out.html")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result["samples"] == 2000
    assert peak < 2000 * 40_000 * 4 / 4  # a quarter of a table of the logits
    assert Path("out.html").stat().st_size < 10**6
