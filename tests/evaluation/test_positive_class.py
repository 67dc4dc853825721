"""Which of two classes is the positive one without --positive-class."""

from pathlib import Path

import pytest

from imgclsmob_tp import Config, UserError, calibrate, evaluate, probe
from imgclsmob_tp.targets.positive_class import likely_positive
from tests.support import COLOURS, write_image


@pytest.mark.parametrize(
    ("counts", "title", "expected"),
    [
        ({"cancer": 50, "normal": 10}, "hasCancer", "cancer"),
        ({"no tumor": 10, "tumor": 50}, "P(tumor)", "tumor"),
        ({"no tumor": 50, "tumor": 10}, "no_tumor", "no tumor"),
        ({"cancer": 10, "normal": 50}, "not_cancer", "normal"),
        ({"cat": 10, "dog": 10}, "cat_or_dog", None),
        ({"1": 50, "2": 10}, "", "1"),
        ({"Yes": 50, "no": 10}, "", "Yes"),
        ({"TRUE": 50, "false": 10}, "", "TRUE"),
        ({"cancer": 10, "normal": 20}, "diagnosis", "cancer"),
        ({"cancer": 45, "normal": 55}, "", None),
        ({"cancer": 2, "normal": 4}, "", None),
        ({"NORMAL": 10, "PNEUMONIA": 30}, "", None),
    ],
)
def test_the_column_comes_first_then_a_word_for_yes_then_the_rarer_class(counts, title, expected):
    assert (likely_positive(list(counts), title, counts) or [None])[0] == expected


def probed(trained, ill, **settings):
    """Red images have cancer."""
    names = ["cancer"] * ill + ["normal"] * 20
    files = (write_image(Path(f"{at}.png"), COLOURS["red" if at < ill else "blue"], at) for at in range(len(names)))
    Path("all.csv").write_text("\n".join(["file,label", *map("{},{}".format, files, names)]))
    data = {"train_data": "all.csv", "num_data_workers": 0}
    return {"resume": probe(Config(resume=trained, **data, **settings))["folder"], **data}


@pytest.mark.parametrize("target", [None, "label"])
def test_the_rarer_class_is_recorded_and_gets_the_sensitivity(trained, target):
    settings = probed(trained, 10, target=target)
    calibrate(Config(**settings, sensitivity=0.9, unknown=False), "set.safetensors")
    result = evaluate(Config(**settings | {"resume": "set.safetensors"}))
    assert (result["targets"][target] if target else result)["positive_class"] == "cancer"


def test_where_nothing_settles_it_a_sensitivity_asks(trained):
    settings = probed(trained, 20) | {"sensitivity": 0.9, "unknown": False}
    with pytest.raises(UserError, match="--positive-class cancer"):
        calibrate(Config(**settings), "set.safetensors")
    result = calibrate(Config(**settings, positive_class="cancer"), "set.safetensors")
    assert result["after"]["positive_class"] == "cancer"
