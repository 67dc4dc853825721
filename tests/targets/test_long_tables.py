"""Tables with a row for each image and quantity."""

from itertools import product
from pathlib import Path

import pytest

from imgclsmob_tp import UserError
from imgclsmob_tp.config.advice import Undecided
from tests.support import write_image
from tests.targets.test_data import opened

NAMES = ("clover", "dead", "green")


def write_long(header="sample_id,image_path,site,target_name,target", is_by_image=True, names=NAMES, images=4):
    for image in range(images):
        write_image(Path(f"{image}.png"), seed=image, size=(8, 8))
    pairs = sorted(product(range(images), range(len(names))), key=lambda pair: pair if is_by_image else pair[::-1])
    rows = [f"{image}__{names[at]},{image}.png,s{image // 2},{names[at]},{image + at}" for image, at in pairs]
    Path("all.csv").write_text("\n".join([header, *rows]))


@pytest.mark.parametrize("kind", ["number", "grade", "class"])
@pytest.mark.parametrize(("is_by_image", "images"), [(True, 4), (False, 52)])
def test_the_refusal_names_the_column_and_offers_a_target_for_each_quantity(kind, is_by_image, images):
    write_long(is_by_image=is_by_image, images=images)
    with pytest.raises(Undecided, match="'target_name'") as refusal:
        opened(train_data="all.csv", target=f"target:{kind}")
    (choice,) = refusal.value.choices
    source = opened(train_data="all.csv", group_column="site", **choice)["train"]
    assert [(target.name, target.kind) for target in source.targets] == [(name, kind) for name in NAMES]
    assert (len(source), len(set(source.groups))) == (images, images // 2)
    assert source.label_names(3) == ("clover=3", "dead=4", "green=5")


def test_a_row_that_is_absent_is_a_missing_label_and_one_that_repeats_is_refused():
    write_long()
    header, first, *rows = Path("all.csv").read_text().splitlines()
    Path("all.csv").write_text("\n".join([header, *rows]))
    settings = {"train_data": "all.csv", "target": ["site", "clover:number", "green:number"]}
    assert opened(**settings)["train"].label_names(0) == ("site=s0", "green=2")
    Path("all.csv").write_text("\n".join([header, first, *rows, first]))
    with pytest.raises(UserError, match="row 14"):
        opened(**settings)


@pytest.mark.parametrize(("target", "names"), [(None, NAMES), ("target:number", "345")])
def test_quantities_are_not_mixed_as_classes_or_under_numbers(target, names):
    write_long(names=names)
    with pytest.raises(UserError, match="'target_name'"):
        opened(train_data="all.csv", target=target)


def test_several_opinions_on_one_quantity_and_a_column_of_the_image_are_read():
    write_long("id,file,site,rater,score")
    assert len(opened(train_data="all.csv", target="score:number")["train"]) == 12
    write_long()
    assert opened(train_data="all.csv", target="site")["train"].classes == ("site=s0", "site=s1")
