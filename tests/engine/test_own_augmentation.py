"""--augment FILE.py, and what a DataFlow gives up."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from imgclsmob_tp import Config, train
from tests.engine.support import assert_same_run, batches_of, stop_at
from tests.support import distance, mentions, metrics, weights

NOISE = "def augment(image, rng):\n    return image ^ rng.integers(0, 64, image.shape, 'uint8')\n"
SHORT = {"batch_size": 16, "num_epochs": 2}


def written(text, name="own.py"):
    Path(name).write_text(text)
    return name


def test_a_run_resumes_exactly_in_workers_and_knows_the_text(tiny, reference, cli):
    unbroken = train(Config(**tiny(**SHORT, augment=written(NOISE)))).folder
    assert distance(weights(unbroken), weights(reference(**SHORT))) > 0
    train(Config(**(settings := tiny(**SHORT, augment="own.py"))), callbacks=[stop_at(4)])
    written(NOISE.replace("64", "32"))
    assert "--augment: code with the hash" in cli("train", settings, 2)
    again = {"resume": settings["save_dir"], "model_code": settings["model_code"], "num_data_workers": 1}
    assert "If you trust it, give it as --augment" in cli("train", again, 2)
    assert "cannot be repeated" not in cli("train", again | {"augment": written(NOISE, "moved.py")})
    assert_same_run(settings["save_dir"], unbroken)


@pytest.mark.slow
def test_an_edit_gets_another_default_folder(tiny):
    settings = tiny(batch_size=48, num_epochs=1, save_dir=None)
    files = [written(NOISE), written(NOISE, "moved.py"), written(NOISE + "# edited\n", "edited.py")]
    first, moved, edited = (train(Config(**settings, augment=file)).folder for file in files)
    assert first == moved != edited


@pytest.mark.slow
def test_a_sweep_compares_files(tiny, cli):
    files = written(NOISE), written("def augment(image, rng):\n    return image\n", "none.py")
    settings = tiny(batch_size=48, num_epochs=1, over=f"augment={','.join(files)}")
    cli("sweep", settings)
    runs = [path.parent for path in settings["save_dir"].rglob("metrics.jsonl")]
    assert len({metrics(run)[0]["train_loss"] for run in runs}) == 2


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (None, "is not a file"),
        ("def transform(image, rng): return image", "has no function named augment"),
        ("def augment(image, rng) return image", "SyntaxError"),
        ("import no_such_library", "own.py, line 1: ModuleNotFoundError"),
        ("def augment(image): return image", "with `def augment(image, rng)`"),
        ("def augment(image, rng):\n    return 1 / 0", "own.py, line 2: ZeroDivisionError"),
        ("def augment(image, rng): return {'image': image}", "returned dict"),
        ("def augment(image, rng): return image / 255", "returned float64"),
        ("def augment(image, rng): return image[:1]", "of shape (1, 16, 3)"),
    ],
)
def test_a_faulty_file_is_refused_before_the_run_starts(text, said, tiny, cli):
    settings = tiny(augment=written(text) if text else "own.py")
    assert said in cli("train", settings, 2)
    assert not (settings["save_dir"] / "config.yaml").exists()


def test_random_numbers_from_elsewhere_get_a_warning(tiny, cli):
    text = "import numpy\ndef augment(image, rng): return numpy.random.permutation(image)"
    assert mentions(cli("train", tiny(augment=written(text), batch_size=48)), "WARNING", "rng")


def test_the_sheet_shows_it_in_rgb(colours, cli):
    file = written("def augment(image, rng):\n    image[:] = 250, 0, 9\n    return image")
    cli("check", {"data_dir": colours, "augment": file, "color_jitter": 0, "sheet": "sheet.png", "num_data_workers": 0})
    assert np.asarray(Image.open("sheet.png"))[50, 50].tolist() == [250, 0, 9]


def test_the_log_says_that_a_dataflow_gives_up_exact_resume(tiny):
    folder = train(Config(**tiny(batch_size=8, num_epochs=1)), dataflow=batches_of(8)).folder
    assert mentions((folder / "train.log").read_text(), "DataFlow", "--augment")
