"""`AutoClassifier` and `AutoRegressor`, as scikit-learn drives them."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.metrics import r2_score
from sklearn.model_selection import cross_val_score

import imgclsmob_tp
from imgclsmob_tp import AutoClassifier, AutoRegressor, UserError

LEVELS = np.random.default_rng(0).uniform(40, 210, (48, 3))
IMAGES = np.random.default_rng(1).normal(LEVELS[:, None, None], 10, (48, 16, 16, 3)).clip(0, 255).astype(np.uint8)
BRIGHTEST = LEVELS.argmax(axis=1)


@pytest.fixture
def settings(backbone):
    return {"resume": str(backbone), "input_size": 16, "resize_mode": "whole", "num_data_workers": 0}


def test_a_classifier_works_in_cross_validation_and_leaves_nothing_behind(settings):
    model = AutoClassifier(minutes=1, **settings)
    assert is_classifier(model) and clone(model).set_params(minutes=2).get_params() == model.get_params() | {
        "minutes": 2
    }
    assert cross_val_score(model, IMAGES, BRIGHTEST, cv=3, scoring="roc_auc_ovr", error_score="raise").min() > 0.9
    assert not list(Path().iterdir())


@pytest.mark.parametrize("names", [np.array([10, 9, -1]), np.array([2.0, 1.0, 0.0]), np.array(["red", "green", "1"])])
def test_the_classes_come_back_as_they_were_given(names, settings):
    paths = [Path(f"{number}.png") for number in range(len(IMAGES))]
    for path, image in zip(paths, IMAGES, strict=True):
        Image.fromarray(image).save(path)
    model = AutoClassifier(**settings).fit(paths, labels := names[BRIGHTEST], groups=np.arange(48) // 4)
    assert model.classes_.tolist() == sorted(names.tolist()) and model.result_["groups"] == model.result_["samples"] / 4
    assert (model.predict(paths) == model.classes_[model.predict_proba(IMAGES).argmax(axis=1)]).all()
    assert model.score(paths, labels) == (model.predict(paths) == labels).mean() > 0.85


def test_a_saved_model_answers_alike(settings):
    model = AutoClassifier(**settings).fit(IMAGES, labels := (LEVELS > 125).astype(int))
    assert (model.predict(IMAGES) == labels).mean() > 0.85
    for path in ("mine", "mine.safetensors"):
        assert imgclsmob_tp.load(model.save(path)).predict_proba(IMAGES) == pytest.approx(model.predict_proba(IMAGES))
    with pytest.raises(UserError, match="new or empty"):
        model.save(".")
    with pytest.raises(UserError, match="save"):
        pickle.dumps(model)


@pytest.mark.parametrize("columns", [0, slice(2)])
def test_a_regressor_scores_as_scikit_learn_does(columns, settings):
    model = AutoRegressor(**settings).fit(IMAGES[:36], LEVELS[:36, columns])
    expected = r2_score(LEVELS[36:, columns], model.predict(IMAGES[36:]))
    assert is_regressor(model) and model.score(IMAGES[36:], LEVELS[36:, columns]) == pytest.approx(expected)
    assert expected > 0.9


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda: AutoClassifier().predict(IMAGES), "fit"),
        (lambda: AutoClassifier(input_sise=3).fit(IMAGES, BRIGHTEST), "input_size"),
        (lambda: AutoClassifier().fit(IMAGES, LEVELS[:, 0]), "AutoRegressor"),
        (lambda: AutoClassifier().fit(IMAGES, [None, *"a" * 47]), "Row 0"),
        (lambda: AutoClassifier().fit(IMAGES, BRIGHTEST[:5]), "48"),
        (lambda: AutoClassifier().fit(IMAGES, [*"a" * 48]), "two classes"),
        (lambda: AutoRegressor().fit(IMAGES, [*"a" * 48]), "AutoClassifier"),
    ],
)
def test_a_mistake_is_named(call, named):
    with pytest.raises(UserError, match=named):
        call()
