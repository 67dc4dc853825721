"""All settings: typed, frozen and validated. The flags and the config-file keys are made from these."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from dataclasses import InitVar, dataclass, fields
from numbers import Real
from pathlib import Path
from typing import Any, Self

from imgclsmob_tp.config.setting import (
    BANDS,
    BELOW_ONE,
    COLOUR,
    COUNTS,
    FRACTION,
    NOT_NEGATIVE,
    PIXEL_RANGE,
    POSITIVE,
    SHARE,
    TILES,
    UP_TO_ONE,
    Rule,
    Setting,
    counts,
    data_specs,
    flag,
    setting,
)
from imgclsmob_tp.config.slices import DataSettings, Hardware, InputSettings, ModelSettings
from imgclsmob_tp.runtime.errors import UserError

_BOTH = ("train", "eval")
_FITTING = ("probe", "audit")
_WORKFLOWS = (*_FITTING, "calibrate", "label")
_USING = (*_BOTH, "predict", "export", *_WORKFLOWS)  # the commands that run a model
_RUNNING = (*_BOTH, "predict", *_WORKFLOWS)  # and those that do so on towers
_ALL_PARTS = (*_BOTH, "check", "pack", *_FITTING)
_LABELLED = (*_ALL_PARTS, "export", "calibrate")  # those that read a data set
_LABELLING = (*_LABELLED, "label")  # and the one that reads a data set to complete its labels
_READING = (*_LABELLING, "predict")
_SHOWN = ("train", "check")
OF_ONE_LABEL_COLUMN = ("label_column", "multi_label", "label_separator", "uncertain", "classes", "num_classes")
_TAKING_DATA = ("data_dir", "train_data", "val_data", "test_data")  # from Python, also in memory
_STAIRCASES = ("step", "exponential")
_FOR_A_TRAINED_BACKBONE = ("freeze_blocks", "backbone_lr_scale", "layer_decay", "drop_path", "grad_checkpointing")
_MOST_CLASSES = 1_000_000
_SEED = Rule(lambda value: -1 <= value < 2**32, "from 0 to 4294967295, or -1 to draw one")
_MAGNITUDE = Rule(lambda value: 0 <= value <= 10, "from 0 to 10")
_DEGREES = Rule(lambda value: 0 <= value <= 180, "from 0 to 180")
_FOLDS = Rule(lambda value: 2 <= value <= 1000, "from 2 to 1000")
_CLASS_COUNT = Rule(lambda value: 2 <= value <= _MOST_CLASSES, f"from 2 to {_MOST_CLASSES:,}")
_LOG_NAME = Rule(
    lambda name: (
        Path(name).name == name
        and name not in ("", "..", "checkpoints", "config.yaml", "derived.yaml", "metrics.jsonl", "test.json", ".lock")
        and name not in ("failure.json", "tracker.json")
        and not name.endswith(".safetensors")
    ),
    "a plain file name that the run folder does not use otherwise",
)


# fmt: off
@dataclass(frozen=True, kw_only=True)
class Settings:
    """The fields of `Config`, and of a run's settings once they are all worked out."""

    model: str | None = setting(
        None, str, "model", "the network, such as resnet50; NAME.TAG picks other published weights, and "
        "hf-hub:OWNER/NAME or a folder a checkpoint of timm's or transformers'", "NAME", _USING, shapes_result=True)
    use_pretrained: bool = setting(
        False, bool, "model", "start from published weights", None, _USING, shapes_result=True)
    resume: str | None = setting(
        None, str, "model", "a run folder, or a file to take the weights from: ours, imgclsmob's or timm's",
        "PATH", _USING)
    ensemble: str | None = setting(
        None, str, "model", "a further model, whose probabilities are averaged with those of --resume, or in training "
        "with those of --teacher; repeat the flag for more", "MODEL", (*_BOTH, "predict", "export", "calibrate"),
        is_repeated=True)
    tta: bool = setting(
        False, bool, "model", "average the answers over the flips that are safe for the model's labels", None,
        ("eval", "predict"))
    model_code: str | None = setting(
        None, str, "model", "a Python file that registers networks of your own", "FILE.py", _USING)
    input_size: int | None = setting(
        None, int, "model", "the side of the input in pixels (default: the model's)", "N", _USING, POSITIVE,
        shapes_result=True)
    input_width: int | None = setting(
        None, int, "model", "the width of an input that is not square; --input-size is then its height", "N", _USING,
        POSITIVE, shapes_result=True)
    resize_inv_factor: float | None = setting(
        None, float, "model", "the share of the shorter side that validation crops (default: the model's)", "X", _USING,
        UP_TO_ONE, shapes_result=True)
    resize_mode: str | None = setting(
        None, str, "model", "crop an image to the input, or show all of it: stretched, padded with the background, or "
        "whole, where the input takes the images' usual proportions at the area of --input-size; auto is whole for new "
        "training, probe and audit where a crop would hide much (default: the model's, which is mostly crop; auto "
        "for probe and audit)", None, (*_USING, "check"), choices=("crop", "stretch", "pad", "whole", "auto"),
        shapes_result=True)
    tiles: str | None = setting(
        None, str, "model", "run the network on that many tiles of each image, and pool their features, so that small "
        "details in large images are seen; --input-size is then a tile's, and 1x1 is none (default: the model's)",
        "ROWSxCOLUMNS", _USING, TILES, shapes_result=True)
    pixel_range: str | None = setting(
        None, str, "model", "the values of black and white in 16-bit and float images; auto measures the training "
        "images (default: the model's)", "LOW,HIGH|auto", _READING, PIXEL_RANGE, shapes_result=True)
    bands: str | None = setting(
        None, str, "model", "the bands to read of images that have other ones than RGB, counted from 1, or all; the "
        "first three stand for red, green and blue (default: the model's)", "R,G,B,...|all", _READING, BANDS,
        shapes_result=True)
    background: str | None = setting(
        None, str, "model", "the colour under transparency, and of padding (default: the model's, or transparency is "
        "dropped and padding is black)", "COLOUR", _READING, COLOUR, shapes_result=True)

    freeze: str = setting(
        "none", str, "fine-tuning", "keep all but the head as it is, or only the BatchNorm layers; trained "
        "weights get bn where --batch-size is below 4",
        choices=("none", "backbone", "bn"), shapes_result=True)
    freeze_blocks: int = setting(
        0, int, "fine-tuning", "keep the stem and the first N blocks as they are, with their BatchNorm statistics", "N",
        rule=NOT_NEGATIVE, shapes_result=True)
    backbone_lr_scale: float = setting(
        1.0, float, "fine-tuning", "the backbone's rate, as a share of the head's", "X", rule=POSITIVE,
        shapes_result=True)
    layer_decay: float = setting(
        1.0, float, "fine-tuning", "each block's rate, as a share of the next one's", "X", rule=UP_TO_ONE,
        shapes_result=True)
    head_init_scale: float = setting(
        1.0, float, "fine-tuning", "the size of a new last layer's random weights, as a share of the usual", "X",
        rule=UP_TO_ONE, shapes_result=True)
    head_hidden: int | None = setting(
        None, int, "fine-tuning", "the width of a hidden layer in the head; 0 is none (default: the model's)", "N",
        rule=NOT_NEGATIVE, shapes_result=True)
    head_rank: int | None = setting(
        None, int, "fine-tuning", "factorise the last layer through this many values; 0 does not (default: the "
        "model's)", "N", rule=NOT_NEGATIVE, shapes_result=True)
    head_stages: int | None = setting(
        None, int, "fine-tuning", "the head also reads the mean, maximum and deviation of the last N stages' maps; 0 "
        "reads only the pooled features (default: the model's; probe and audit choose by cross-validation). With one "
        "class, probe compares the patches of the Nth stage from the last (default: 2), or under 0 whole images", "N",
        ("train", *_FITTING), NOT_NEGATIVE, shapes_result=True)

    teacher: str | None = setting(
        None, str, "distillation", "also learn from this model file, run or pretrained model", "MODEL")
    unlabelled: str | None = setting(
        None, str, "distillation", "more images, which only the teacher labels: a folder, a manifest or shards", "SPEC")

    data_dir: str = setting(
        "../imgclsmob_data/imagenet", str, "data",
        "a data set with training and validation parts, one to split, or 'demo'", "DIR", _LABELLING)
    train_data: str | None = setting(
        None, str, "data", "the training images: class folders, a manifest, shards or DIR:SPLIT; repeat the "
        "flag to join several", "SPEC", _LABELLED, is_repeated=True)
    val_data: str | None = setting(
        None, str, "data", "the validation images, likewise; both replace --data-dir's", "SPEC", _LABELLED,
        is_repeated=True)
    test_data: str | None = setting(
        None, str, "data", "images that choose nothing, and score the best model at the end", "SPEC", _ALL_PARTS,
        is_repeated=True)
    val_fraction: float | None = setting(
        None, float, "data", "validate on this share of each training class, chosen by file name", "X", _LABELLED,
        FRACTION, shapes_result=True)
    folds: int | None = setting(
        None, int, "data", "split the training images into this many parts, and validate on that of --fold", "K",
        _LABELLED, _FOLDS, shapes_result=True)
    fold: int | None = setting(
        None, int, "data", "the part to validate on, from 0", "I", _LABELLED, NOT_NEGATIVE, shapes_result=True)
    split_column: str | None = setting(
        None, str, "data", "the column that says train, val or test, or whether a row is for validation, by its name "
        "or its position from 1", "NAME",
        _LABELLING, shapes_result=True)
    group_column: str | None = setting(
        None, str, "data", "the column with the patient, site or video, whose images stay in one part; none splits by "
        "image (default: the groups that a column or the paths show)", "NAME",
        _READING, shapes_result=True)
    target: str | None = setting(
        None, str, "data", "a column to predict; repeat the flag for several. KIND is class (the default), grade or "
        "number. grade=none,mild,severe gives an order. A skewed number is fitted by its logarithm, which number=log "
        "and number=linear overrule (default: as the model was trained)", "COLUMN[:KIND]",
        _LABELLING, is_repeated=True, shapes_result=True)
    input_column: str | None = setting(
        None, str, "data", "a column that the model takes beside the image, such as an age; repeat the flag for "
        "several. KIND is number or category (default: what its cells show). none takes no column (default: the "
        "model's)", "NAME[:KIND]", ("train", "probe", "check", "pack"), is_repeated=True, shapes_result=True)
    decimal: str | None = setting(
        None, str, "data", "the decimal mark in the columns of --target and --input-column, for cells such as 1.250 "
        "(default: as the model was trained, or what the column shows)", None, _READING, choices=("point", "comma"),
        shapes_result=True)
    missing: str | None = setting(
        None, str, "data", "a value, such as -9999, that stands for no value in the columns of --target and "
        "--input-column; repeat the flag for several. none says that all other numbers are meant (default: as the "
        "model was trained)", "VALUE", _READING, is_repeated=True, shapes_result=True)
    multi_label: bool = setting(
        False, bool, "data", "an image may have any number of labels (default: as the model was trained)", None,
        _LABELLING, shapes_result=True)
    label_separator: str | None = setting(
        None, str, "data", "what stands between the labels in a cell (default: whichever of space, comma, | and ; "
        "fits)", "TEXT", _LABELLING, shapes_result=True)
    uncertain: str | None = setting(
        None, str, "data", "what -1 means among the 0s and 1s of label columns; ignore leaves that label of that image "
        "out of the loss and the figures", None, _LABELLING, choices=("positive", "negative", "ignore"),
        shapes_result=True)
    classes: str | None = setting(
        None, str, "data", "a file with the class names, one a line (default: from the data)", "FILE", _LABELLING)
    num_classes: int | None = setting(
        None, int, "data", "the labels are the numbers below this one, whether or not each has images", "N",
        ("train", "check", "pack", *_FITTING), _CLASS_COUNT, shapes_result=True)
    image_column: str | None = setting(
        None, str, "data", "the column or record field with the image, by its name or its position from 1 (default: "
        "by its usual names)", "NAME",
        _READING)
    label_column: str | None = setting(
        None, str, "data", "the column or record field with the label, by its name or its position from 1 (default: "
        "by its usual names)", "NAME",
        _LABELLING)
    image_root: str | None = setting(
        None, str, "data", "the folder that a manifest's paths start from (default: the manifest's)", "DIR",
        _READING)
    cache_gb: float = setting(
        50.0, float, "data", "the most disk for copies of remote and compressed shards, and as much for features",
        "X", _LABELLING, POSITIVE)
    train_samples: int | None = setting(
        None, int, "data", "learn from only this many of the training images, the same ones each time", "N",
        ("probe",), POSITIVE, shapes_result=True)
    max_bad_fraction: float = setting(
        0.01, float, "data", "stop when more than this share of the training images is unreadable", "X",
        (*_SHOWN, "probe"), BELOW_ONE)

    min_crop_area: float = setting(
        0.08, float, "augmentation", "the least share of an image that a random crop keeps; under --resize-mode "
        "stretch, pad or whole, and --pad-crop, it is 1 unless given", "X", _SHOWN, UP_TO_ONE, shapes_result=True)
    flip: str | None = setting(
        None, str, "augmentation", "the flips that keep an image's label, for training and --tta; auto takes the "
        "model's, or horizontal, and drops one that turns a class into another (default: auto)", None,
        (*_SHOWN, "probe", "eval", "predict"), choices=("auto", "horizontal", "vertical", "both", "none"),
        shapes_result=True)
    alternate_flips: bool = setting(
        False, bool, "augmentation", "give each image its flips in turn from epoch to epoch, and not at random; this "
        "helps a run of few epochs", shapes_result=True)
    rotate: float | None = setting(
        None, float, "augmentation", "turn images by up to this much either way, in place of RandAugment's rotation",
        "DEGREES", _SHOWN, _DEGREES, shapes_result=True)
    pad_crop: int = setting(
        0, int, "augmentation", "pad every side by this much and crop at a random place, as for CIFAR", "PIXELS",
        _SHOWN, NOT_NEGATIVE, shapes_result=True)
    reflect_padding: bool = setting(
        False, bool, "augmentation", "fill the padding of --pad-crop with the image's mirror image, and not with the "
        "background", shapes_result=True)
    color_jitter: float = setting(
        0.4, float, "augmentation", "brightness, contrast, saturation and lighting noise; 0 is off", "X", _SHOWN,
        SHARE, shapes_result=True)
    rand_augment: float = setting(
        0.0, float, "augmentation", "RandAugment's magnitude, up to 10; 0 is off", "X", _SHOWN, _MAGNITUDE,
        shapes_result=True)
    random_erasing: float = setting(
        0.0, float, "augmentation", "the share of images in which a box is filled with noise", "X", _SHOWN, SHARE,
        shapes_result=True)
    augment: str | None = setting(
        None, str, "augmentation", "a Python file whose augment(image, rng) changes each training image after its crop "
        "and flip", "FILE.py", _SHOWN, shapes_result=True)
    mixup: float = setting(
        0.0, float, "augmentation", "mixup's alpha; 0 is off", "X", rule=NOT_NEGATIVE, shapes_result=True)
    cutmix: float = setting(
        0.0, float, "augmentation", "CutMix's alpha; with --mixup, each batch gets one of the two", "X",
        rule=NOT_NEGATIVE, shapes_result=True)
    repeats: int = setting(
        1, int, "augmentation", "differently augmented copies of an image in its batch", "N", rule=POSITIVE,
        shapes_result=True)
    balance_classes: float = setting(
        0.0, float, "augmentation", "draw rare classes more often: 1 makes all alike, 0.5 goes half way", "X",
        rule=SHARE, shapes_result=True)
    train_sizes: str | None = setting(
        None, str, "augmentation", "sides to train at, each for an equal share of the epochs (default: --input-size)",
        "LIST", rule=COUNTS, shapes_result=True)

    loss: str = setting(
        "ce", str, "regularisation", "cross-entropy; binary cross-entropy for each class; or focal loss, in which "
        "easy images count for less", choices=("ce", "bce", "focal"), shapes_result=True)
    label_smoothing: float = setting(
        0.0, float, "regularisation", "the share of the target that is spread over all classes", "X", rule=BELOW_ONE,
        shapes_result=True)
    dropout: float | None = setting(
        None, float, "regularisation", "dropout before the last layer (default: the model's)", "X", rule=BELOW_ONE,
        shapes_result=True)
    drop_path: float = setting(
        0.0, float, "regularisation", "stochastic depth: how often the last residual branch is left out", "X",
        rule=BELOW_ONE, shapes_result=True)
    ema: float = setting(
        0.0, float, "regularisation", "validate and save a moving average of the weights with this decay; 0 is off",
        "X", rule=BELOW_ONE, shapes_result=True)

    batch_size: int | None = setting(
        None, int, "training", "images per tower (default: 64, or what suits the data and device)", "N", _RUNNING,
        POSITIVE, shapes_result=True)
    global_batch: int | None = setting(
        None, int, "training", "images per step on any hardware; --accum-steps, or else --batch-size, follows", "N",
        rule=POSITIVE, shapes_result=True)
    num_epochs: int = setting(
        120, int, "training", "passes over the training images", "N", rule=POSITIVE, shapes_result=True)
    start_epoch: int = setting(
        1, int, "training", "with --resume FILE, the place in the schedule to start at", "N", rule=POSITIVE,
        shapes_result=True)
    seed: int = setting(
        -1, int, "training", "decides the first weights, the order and all noise; -1 draws one and records it", "N",
        ("train", "auto"), _SEED, shapes_result=True)

    optimizer_name: str = setting(
        "nag", str, "optimizer", "nag is SGD with Nesterov momentum; muon is Muon for the matrices and AdamW for the "
        "rest",
        choices=("sgd", "nag", "adam", "adamw", "rmsprop", "lamb", "muon"), shapes_result=True)
    momentum: float = setting(
        0.9, float, "optimizer", "the momentum, or Adam's and LAMB's beta1", "X", rule=BELOW_ONE, shapes_result=True)
    rho: float | None = setting(
        None, float, "optimizer", "the decay of squared gradients (default: RMSprop's rho 0.9, or beta2 0.999)", "X",
        rule=FRACTION, shapes_result=True)
    epsilon: float | None = setting(
        None, float, "optimizer", "what keeps their divisor from 0 (default: Adam 1e-8, RMSprop 1e-7, LAMB 1e-6)", "X",
        rule=POSITIVE, shapes_result=True)
    wd: float = setting(
        1e-4, float, "optimizer", "weight decay on kernels", "X", rule=NOT_NEGATIVE, shapes_result=True)
    normalize_kernels: bool = setting(
        False, bool, "optimizer", "with muon, keep each of its matrices at one size, in place of their weight decay; "
        "for training from scratch where BatchNorm follows every convolution", shapes_result=True)
    clip_grad: float = setting(
        0.0, float, "optimizer", "the largest norm of a step's whole gradient; 0 is off", "X", rule=NOT_NEGATIVE,
        shapes_result=True)

    lr: float | None = setting(
        None, float, "schedule", "the highest learning rate (default: suits the optimizer, the global batch and the "
        "start)", "X", rule=POSITIVE, shapes_result=True)
    schedule: str = setting(
        "linear", str, "schedule", "how the rate falls; linear and cosine end at 0",
        choices=("linear", "cosine", "step", "exponential", "constant"), shapes_result=True)
    warmup_epochs: float | None = setting(
        None, float, "schedule", "epochs over which the rate first rises (default: up to 5 if the global batch is "
        "above 512 and --lr is not given, else 0)", "X", rule=NOT_NEGATIVE, shapes_result=True)
    lr_decay: float | None = setting(
        None, float, "schedule", "the factor of each drop (default: 0.1 for step, 0.94 for exponential)", "X",
        rule=UP_TO_ONE, shapes_result=True)
    lr_decay_epochs: str | None = setting(
        None, str, "schedule", "step: the epochs to drop after (default: 30,60,80 of every 90); exponential: the "
        "epochs between drops (default: 2)", "LIST", rule=COUNTS, shapes_result=True)

    top_k: str = setting(
        "1,5", str, "validation", "the top-k errors to show; predict lists as many classes as the largest", "LIST",
        (*_BOTH, "predict", "probe"), COUNTS)
    split: str = setting(
        "val", str, "validation", "the part to score", None, ("eval",), choices=("val", "test"))
    by: str | None = setting(
        None, str, "validation", "also give the figures for each value of this column, such as a site or a camera; "
        "repeat the flag for combinations", "COLUMN", ("eval",), is_repeated=True)
    pool_groups: bool | None = setting(
        None, bool, "validation", "take each group of --group-column as one case, with one label and one answer for "
        "all its images (default: as the model was made)", None, (*_BOTH, "predict", "probe", "calibrate"),
        shapes_result=True)
    positive_class: str | None = setting(
        None, str, "validation", "the one of two classes that sensitivity, specificity and a threshold are about; with "
        "several targets, TARGET=NAME (default: as the model file records; else 1, true or yes; else the "
        "clearly rarer one)", "NAME",
        (*_BOTH, "predict", "probe", "calibrate"), is_repeated=True, shapes_result=True)
    val_samples: int | None = setting(
        None, int, "validation", "score only this many images, the same ones each time", "N", _BOTH, POSITIVE,
        shapes_result=True)
    val_interval: int = setting(
        1, int, "validation", "validate after every Nth epoch, and after the last", "N", rule=POSITIVE,
        shapes_result=True)
    best_metric: str | None = setting(
        None, str, "validation", "the validation figure that picks best.safetensors, such as loss, balanced_accuracy, "
        "macro_f1 or auc; an inferencer's figure says which way is better, as in NAME:max (default: error_top1)",
        "NAME", shapes_result=True)
    patience: int | None = setting(
        None, int, "validation", "stop when that figure has not improved for this many epochs", "EPOCHS",
        rule=POSITIVE, shapes_result=True)

    sensitivity: float | None = setting(
        None, float, "calibration", "set each threshold to find this share of the positive images (default: the best "
        "F1)", "X", ("calibrate",), UP_TO_ONE)
    max_error: float | None = setting(
        None, float, "calibration", "accept the answers that are sure enough for at most this share of them to be "
        "wrong, with 95% confidence", "X", ("calibrate",), FRACTION)
    unknown: bool = setting(
        True, bool, "calibration", "add a gate for images that are unlike the training ones (the default)", None,
        ("calibrate",))
    keep_known: float = setting(
        0.95, float, "calibration", "the share of the held-out images that the gate lets through", "X",
        ("calibrate", "probe"),
        UP_TO_ONE)

    minutes: float = setting(
        10.0, float, "search", "the time to spend, over all starts of the search and without downloads", "N",
        ("auto",), POSITIVE)
    max_size: float | None = setting(
        None, float, "search", "the most megabytes of the exported model", "MB", ("auto",), POSITIVE)
    max_latency: float | None = setting(
        None, float, "search", "the most milliseconds that the exported model takes for one image on this machine's "
        "CPU", "MS", ("auto",), POSITIVE)

    num_gpus: int = setting(
        0, int, "hardware", "the number of towers; 0 is one tower on the CPU", "N", _RUNNING, NOT_NEGATIVE)
    device: str = setting(
        "auto", str, "hardware", "where towers run; auto falls back to the CPU where no GPU is visible", None,
        _RUNNING, choices=("auto", "cpu", "gpu"))
    num_data_workers: int | None = setting(
        None, int, "hardware", "processes that load images; 0 loads in the main one (default: from the cores)", "N",
        _READING, NOT_NEGATIVE, short="-j")
    accum_steps: int | None = setting(
        None, int, "hardware", "batches that each tower takes for one step (default: 1, or what a resumed run needs)",
        "K", rule=POSITIVE)
    trainer: str = setting(
        "ps", str, "hardware", "ps keeps one copy of the weights; replicated keeps one a tower, and all-reduces",
        choices=("ps", "replicated"))
    all_reduce: str = setting(
        "ring", str, "hardware", "how replicas and hosts sum their gradients on GPUs: by TensorFlow's own ring, or by "
        "NVIDIA's NCCL, which imgclsmob-tp doctor tests", choices=("ring", "nccl"))
    precision: str = setting(
        "fp32", str, "hardware", "the type that training images are computed in; auto is the device's quick one, and "
        "is the default outside train", None, ("train", *_FITTING, "label"),
        choices=("fp32", "fp16", "bf16", "auto"), shapes_result=True)
    xla: bool = setting(
        False, bool, "hardware", "compile each tower's forward and backward pass")
    grad_checkpointing: bool = setting(
        False, bool, "hardware", "compute each block again in the backward pass, which saves memory and costs time")
    deterministic: bool = setting(
        False, bool, "hardware", "ask TensorFlow for repeatable GPU kernels")

    hosts: str | None = setting(
        None, str, "several hosts", "every host as NAME:PORT, in one order (default: from TF_CONFIG or Slurm)", "LIST")
    rank: int | None = setting(
        None, int, "several hosts", "this host's place in --hosts, from 0", "R", rule=NOT_NEGATIVE)
    peer_timeout: float = setting(
        300.0, float, "several hosts", "the longest wait for another host", "SECONDS", rule=POSITIVE)

    save_dir: str | None = setting(
        None, str, "run folder", "where logs and models go (training's default: runs/MODEL-HASH)", "DIR",
        (*_BOTH, "probe"))
    attempt: int = setting(
        1, int, "run folder", "another number is a fresh run of the same settings, in its own default folder", "N",
        rule=POSITIVE, shapes_result=True)
    save_interval: int = setting(
        4, int, "run folder", "keep the weights of every Nth epoch", "N", rule=POSITIVE)
    epochs_dir: str | None = setting(
        None, str, "run folder", "put those weights here, not in the run's checkpoints/", "DIR")
    final_dir: str | None = setting(
        None, str, "run folder", "also put the last epoch's model here, as final.safetensors, or in the "
        ".safetensors file that this names", "DIR")
    checkpoint_minutes: float = setting(
        10.0, float, "run folder", "also save a checkpoint this often within an epoch", "X", rule=POSITIVE)
    allow_changes: bool = setting(
        False, bool, "run folder", "continue a run although its settings or data have changed")

    log_interval: int = setting(
        50, int, "logging", "steps between progress lines", "N", (*_BOTH, *_WORKFLOWS), POSITIVE)
    logging_file_name: str | None = setting(
        None, str, "logging", "the log's name in --save-dir (default: train.log or eval.log)", "NAME", _BOTH, _LOG_NAME)
    log_packages: str = setting(
        "", str, "logging", "modules whose versions are logged, with commas between", "LIST", _BOTH)
    log_pip_packages: str = setting(
        "imgclsmob-tp, tensorflow, tensorpack", str, "logging", "pip packages whose versions are logged", "LIST", _BOTH)
    tensorboard_dir: str | None = setting(
        None, str, "logging", "where TensorBoard's curves go (default: the run folder)", "DIR")
    tracker: str | None = setting(
        None, str, "logging", "also send the settings, curves, final figures and model there",
        choices=("mlflow", "wandb"))
    calc_flops: bool = setting(
        False, bool, "logging", "also count the multiply-accumulates and FLOPs for an image", None, ("eval",))

    fake_data: bool = setting(
        False, bool, "speed", "time the model alone, on noise, for some seconds; no data is read and no run is kept")
    profile: bool = setting(
        False, bool, "speed", "write a trace of three steps to profile/ in the run folder, and log the costliest ops")
    # fmt: on

    # The names that were given. As an InitVar it is no field, and yet `dataclasses.replace` hands it on.
    _given: InitVar[frozenset[str]] = frozenset()
    # The name of the recipe that was given, and the values that came from it or from a run's record.
    _recipe: InitVar[tuple[str, Mapping[str, Any]]] = ("", {})

    def __new__(cls, **values: Any) -> Self:
        config = super().__new__(cls)
        # A call with every field is a copy, as from `replace` or `asdict`, and does not ask for the defaults in it.
        named = frozenset() if values.keys() >= SETTINGS.keys() else frozenset(values)
        object.__setattr__(config, "_given", named)
        return config

    def __post_init__(self, _given: frozenset[str], _recipe: tuple[str, Mapping[str, Any]]) -> None:
        named, given = _given | vars(self)["_given"], set()
        for name, default in DEFAULTS.items():
            value = getattr(self, name)
            if name in _TAKING_DATA and not isinstance(value, str | os.PathLike | Real | None):
                from imgclsmob_tp.config.in_memory import as_specs

                cache_gb = SETTINGS["cache_gb"].checked("cache_gb", self.cache_gb or DEFAULTS["cache_gb"])
                value = as_specs(name, value, round(cache_gb * 1e9))
            checked = default if value is None else SETTINGS[name].checked(name, value)
            object.__setattr__(self, name, checked)
            if value is not None and (name in named or checked != default):
                given.add(name)
        object.__setattr__(self, "_given", frozenset(given))
        object.__setattr__(self, "_recipe", _recipe)

    @property
    def data(self) -> DataSettings:
        specs = {name: data_specs(getattr(self, name)) for name in ("train_data", "val_data", "test_data")}
        return self._slice(DataSettings, **specs, given=frozenset(self.given()))

    @property
    def weights(self) -> ModelSettings:
        return self._slice(ModelSettings, given=frozenset(self.given()))

    @property
    def inputs(self) -> InputSettings:
        return self._slice(InputSettings)

    @property
    def hardware(self) -> Hardware:
        return self._slice(Hardware)

    def _slice(self, kind: Any, **others: Any) -> Any:
        return kind(**{each.name: getattr(self, each.name) for each in fields(kind) if each.name in SETTINGS} | others)

    @property
    def recipe(self) -> str:
        """Its name, or nothing."""
        return vars(self)["_recipe"][0]


    @property
    def towers(self) -> int:
        return max(1, self.num_gpus)

    @property
    def top_ks(self) -> tuple[int, ...]:
        """`top_k` as ascending numbers, with 1."""
        return tuple(sorted({1, *counts(self.top_k)}))

    @property
    def least_crop_area(self) -> float:
        return 1.0 if self.inputs.shows_whole_images and "min_crop_area" not in self.given() else self.min_crop_area



    def given(self) -> dict[str, Any]:
        """The settings that flags, a file or a recipe give, even if at their defaults."""
        return {name: getattr(self, name) for name in SETTINGS if name in vars(self)["_given"]}

    def asked(self) -> dict[str, Any]:
        """The given settings without a recipe's. A later release may change a recipe, and these stay."""
        unasked = vars(self)["_recipe"][1]
        return {name: value for name, value in self.given().items() if name not in unasked or unasked[name] != value}

    @classmethod
    def of(cls, values: Mapping[str, Any], asked: Collection[str], recipe: str) -> Self:
        """The values that are not `asked` come from the recipe of that name, or from the record of a run."""
        unasked = cls(**{name: value for name, value in values.items() if name not in asked}).given()
        return cls(**values, _recipe=(recipe, unasked))

    def changed(self) -> dict[str, Any]:
        """The settings that differ from their defaults."""
        return {name: getattr(self, name) for name, default in DEFAULTS.items() if getattr(self, name) != default}

    def check_combination(self) -> None:
        """Refuse settings that are sound one by one but not together."""
        if self.val_data and self.val_fraction:
            raise UserError("--val-data and --val-fraction both name the validation images. Give one of them.")
        if self.unlabelled and not self.teacher:
            raise UserError("--unlabelled needs --teacher, which labels those images. Give both, or neither.")
        if self.folds and (self.val_data or self.val_fraction):
            other = "--val-data" if self.val_data else "--val-fraction"
            raise UserError(f"--folds and {other} both name the validation images. Give one of them.")
        if (self.folds is None) != (self.fold is None):
            raise UserError("--folds K and --fold I go together: a run validates on fold I of K, from 0. Give both.")
        if self.folds and self.fold is not None and self.fold >= self.folds:
            raise UserError(f"--fold must be from 0 to {self.folds - 1} under --folds {self.folds}, not {self.fold}.")
        if self.target and (given := next((name for name in OF_ONE_LABEL_COLUMN if getattr(self, name)), None)):
            raise UserError(
                f"{flag(given)} describes the one label column of a model without --target, and --target names its "
                "own columns. Give one of the two."
            )
        if self.classes and self.num_classes:
            raise UserError("--classes and --num-classes both give the class list. Give one of them.")
        if self.schedule == "exponential" and len(counts(self.lr_decay_epochs)) > 1:
            raise UserError("--schedule exponential takes one number in --lr-decay-epochs. For a list, use step.")
        if self.start_epoch > 1 and not self.resume:
            raise UserError("--start-epoch needs --resume FILE. A stopped run continues with the same command again.")
        if self.start_epoch > self.num_epochs:
            raise UserError(f"--start-epoch {self.start_epoch} is past --num-epochs {self.num_epochs}. Raise that.")
        if self.warmup_epochs and self.warmup_epochs >= self.num_epochs:
            raise UserError(f"--warmup-epochs {self.warmup_epochs:g} must be below --num-epochs {self.num_epochs}.")

    def idle_settings(self, under_targets: Mapping[str, str]) -> list[str]:
        """The given settings that another one leaves without effect, each with that reason."""
        idle = dict(under_targets)
        if self.optimizer_name in ("sgd", "nag"):
            idle |= dict.fromkeys(("rho", "epsilon"), f"--optimizer-name {self.optimizer_name}")
        if self.optimizer_name != "muon":
            idle["normalize_kernels"] = f"--optimizer-name {self.optimizer_name}"
        if self.flip == "none":
            idle["alternate_flips"] = "--flip none"
        if not self.pad_crop:
            idle["reflect_padding"] = "--pad-crop 0"
        if self.schedule not in _STAIRCASES:
            idle |= dict.fromkeys(("lr_decay", "lr_decay_epochs"), f"--schedule {self.schedule}")
        if self.teacher:
            idle["loss"] = "--teacher"
        if self.freeze == "backbone":
            idle |= dict.fromkeys(_FOR_A_TRAINED_BACKBONE, "--freeze backbone")
        return [f"{flag(name)} under {reason}" for name, reason in idle.items() if name in self.changed()]


SETTINGS: dict[str, Setting] = {field.name: field.metadata["setting"] for field in fields(Settings)}
DEFAULTS: dict[str, Any] = {field.name: field.default for field in fields(Settings)}
