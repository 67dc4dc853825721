"""ImageNet's layouts, with its real label files. TFDS's list is the reference."""

import shutil
import tarfile
from pathlib import Path

import pytest
import scipy.io

from imgclsmob_tp import Config, UserError
from imgclsmob_tp.data.labels.matching import relabel
from model_zoo.weights.table import imagenet_classes
from tests.data.support import open_validation_data
from tests.support import ROOT, SHARED, needs_shared_data

pytestmark = needs_shared_data

LABELS = SHARED / "imagenet-labels"
TRUTH = "ILSVRC2012_validation_ground_truth.txt"


def place(name, at):
    Path(at).parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(LABELS / name, at)


def assert_labelled_right(folder, listed_in):
    Path(folder).mkdir(parents=True, exist_ok=True)
    numbers = sorted(int(line[15:23]) for line in (LABELS / listed_in).read_text().splitlines() if "_val_" in line)
    for number in numbers:
        Path(folder, f"ILSVRC2012_val_{number:08}.JPEG").touch()
    source = relabel(open_validation_data(Config(data_dir="imagenet").data), imagenet_classes(), "the model")
    reference = (LABELS / "tfds_validation_labels.txt").read_text().split()
    assert [source.label_name(index) for index in range(len(source))] == [reference[number - 1] for number in numbers]


@pytest.mark.parametrize(
    ("name", "at"),
    [
        (TRUTH, f"ILSVRC2012_devkit_t12/data/{TRUTH}"),
        (TRUTH, TRUTH),
        ("caffe_val_subset.txt", "val.txt"),
        ("caffe_val_subset.txt", TRUTH),
    ],
)
def test_a_flat_folder_with_labels_beside_it(name, at):
    place(name, f"imagenet/{at}")
    assert_labelled_right("imagenet/val", "caffe_val_subset.txt")


def test_the_devkit_as_downloaded():
    Path("imagenet").mkdir()
    with tarfile.open("imagenet/ILSVRC2012_devkit_t12.tar.gz", "w:gz") as tar:
        tar.add(LABELS / TRUTH, f"ILSVRC2012_devkit_t12/data/{TRUTH}")
    assert_labelled_right("imagenet/ILSVRC2012_img_val", "LOC_val_solution_subset.csv")


def test_kaggles_tree():
    rows = (LABELS / "LOC_val_solution_subset.csv").read_text().splitlines()
    Path("imagenet").mkdir()
    Path("imagenet/LOC_val_solution.csv").write_text("\n".join([rows[0], *(f"{row} 1 2 30 40 " for row in rows[1:])]))
    assert_labelled_right("imagenet/ILSVRC/Data/CLS-LOC/val", "LOC_val_solution_subset.csv")


def test_an_image_without_a_label_is_refused():
    place("caffe_val_subset.txt", "imagenet/val.txt")
    Path("imagenet/val").mkdir()
    Path("imagenet/val/ILSVRC2012_val_00000001.JPEG").touch()
    with pytest.raises(UserError, match=r"no label for ILSVRC2012_val_00000001\.JPEG"):
        assert_labelled_right("imagenet/val", "caffe_val_subset.txt")


def test_the_devkit_ids_are_meta_mats():
    synsets = scipy.io.loadmat(LABELS / "meta.mat", squeeze_me=True)["synsets"]
    by_id = {int(row["ILSVRC2012_ID"]): str(row["WNID"]) for row in synsets}
    shipped = (ROOT / "imgclsmob_tp/data/layouts/devkit_wnids.txt").read_text().split()
    assert shipped == [by_id[number] for number in range(1, 1001)]
    assert tuple(sorted(shipped)) == imagenet_classes()
