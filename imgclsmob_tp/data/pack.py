"""Converting sources into even, shuffled shards."""

from __future__ import annotations

import io
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from imgclsmob_tp.config.pack_settings import PackSettings
from imgclsmob_tp.config.setting import colour_text, range_text
from imgclsmob_tp.data.images.decode import EncodedImage
from imgclsmob_tp.data.images.pixel_range import warn_of_flat_images
from imgclsmob_tp.data.labels.matching import relabel
from imgclsmob_tp.data.labels.texts import escaped
from imgclsmob_tp.data.layouts.walking import visible_entries
from imgclsmob_tp.data.order import even_parts, shuffled
from imgclsmob_tp.data.part_names import TEST, TRAIN, VAL
from imgclsmob_tp.data.shards.description import INFO, PACK_FORMAT_VERSION
from imgclsmob_tp.data.shards.tfrecord import TFRecordWriter
from imgclsmob_tp.data.shards.webdataset import TarWriter
from imgclsmob_tp.data.source import GROUP, Source, UnreadableImage
from imgclsmob_tp.data.tables.input_columns import InputSpec, digest_of_inputs, setting_of
from imgclsmob_tp.data.views import fixed_sample
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import PROGRESS, log, progress_bar
from imgclsmob_tp.runtime.outputs import (
    atomic_write,
    remove,
    write_text,
)
from imgclsmob_tp.runtime.text import digest
from imgclsmob_tp.runtime.workers.pool import parallel_map
from model_zoo.pixels import RgbConversion

_SPLIT_NAMES = {TRAIN: "train", VAL: "validation", TEST: "test"}
_SUFFIXES = {"webdataset": "tar", "tfrecord": "tfrecord"}
_FLATNESS_SAMPLE = 16
_OWN_FIELDS = ("image", "file_name", "source_key", "labels")
_NO_LABEL = "nan"
_PROGRESS_FOLDER = ".pack"  # the settings, and a receipt for each shard


class _Task(NamedTuple):
    split: str
    name: str
    positions: range  # in the split's shuffled order


@dataclass(frozen=True)
class _Packer:
    sources: dict[str, Source]
    orders: dict[str, np.ndarray]
    settings: PackSettings
    output: Path
    to_rgb: RgbConversion
    group_column: str | None
    inputs: tuple[InputSpec, ...]

    def __call__(self, task: _Task) -> None:
        for leftover in self.output.glob(f".{task.name}.*.partial"):
            remove(leftover)
        source, samples, skipped = self.sources[task.split], 0, []
        sets = source.labels.take(self.orders[task.split][task.positions]).sets
        with atomic_write(self.output / task.name) as file:
            writer = TarWriter(file) if self.settings.format == "webdataset" else TFRecordWriter(file)
            for row, position in enumerate(task.positions):
                index = int(self.orders[task.split][position])
                try:
                    image, extension = _encode(source.read(index), self.settings, self.to_rgb)
                except UnreadableImage as error:
                    skipped.append(f"{source.locate(index)}: {error}")
                    continue
                label = sets[row].tolist() if source.labels.indices is None else int(source.label(index))
                writer.write(position, source.key(index), label, image, extension, self._extras(source, index))
                samples += 1
            writer.close()
            size = file.tell()
        write_text(self._receipt_path(task), json.dumps({"samples": samples, "skipped": skipped, "bytes": size}))

    def _extras(self, source: Source, index: int) -> dict[str, str]:
        """A sample keeps its targets' and inputs' cells, and its group, so that the shards can be split by it."""
        cells = {target.name: source.label_names_for(index, at) for at, target in enumerate(source.targets.named)}
        extras = {name: escaped(texts[0]) if texts else _NO_LABEL for name, texts in cells.items()}
        for spec in self.inputs:
            texts, codes = source.details.columns[spec.key]
            extras[spec.name] = texts[codes[index]] or _NO_LABEL
        if self.group_column and (column := source.details.columns.get(GROUP)):
            extras.setdefault(self.group_column, column.texts[column.codes[index]])
        return extras

    def receipt(self, task: _Task) -> dict[str, Any] | None:
        """What a shard holds, if it is done."""
        try:
            receipt = json.loads(self._receipt_path(task).read_text())
            return receipt if (self.output / task.name).stat().st_size == receipt["bytes"] else None
        except (OSError, ValueError):
            return None

    def _receipt_path(self, task: _Task) -> Path:
        return self.output / _PROGRESS_FOLDER / f"{task.name}.json"


def pack(
    parts: dict[str, Source],
    output: Path,
    settings: PackSettings,
    share: tuple[int, int],
    workers: int,
    to_rgb: RgbConversion,
    inputs: tuple[InputSpec, ...] = (),
) -> dict[str, Any]:
    """Write share I of N of the shards that are not done yet. Whoever finds them all done writes the description."""
    for source in parts.values():
        if source.labels.sets.ignored is not None:
            raise UserError(
                f"Shards cannot record the labels of {source.name} that --uncertain ignore leaves out, so they would "
                "count as absent. Pack with --uncertain positive or negative, or train on the table itself."
            )
    classes, targets = (first := parts.get(TRAIN) or parts[VAL]).classes, first.targets
    grouping = first.details.grouping  # the groups that paths show stay in the samples' keys
    group_column = grouping.title if grouping and first.groups is not None else None
    if grouping and not grouping.is_asked and group_column in _OWN_FIELDS:
        group_column = f"{group_column}_group"
    fields = group_column, *(target.name for target in targets), *(spec.name for spec in inputs)
    if taken := [name for name in fields if name in _OWN_FIELDS]:
        raise UserError(f"Shards have a field of their own that is called {taken[0]!r}. Rename that column.")
    sources = {_SPLIT_NAMES[part]: relabel(source, classes, "the training data") for part, source in parts.items()}
    recorded = {
        **targets.data_settings,
        "group_column": group_column or None,
        "input_column": setting_of(inputs),
        "pixel_range": to_rgb.pixel_range and range_text(to_rgb.pixel_range),
        "background": to_rgb.background and colour_text(to_rgb.background),
        "bands": to_rgb.bands and ",".join(map(str, to_rgb.bands)),
    }
    data = digest(classes, [each.fingerprint() for each in sources.values()])
    data = digest(data, [digest_of_inputs(each, inputs) for each in sources.values()]) if inputs else data
    colours = "sRGB" if settings.short_side or settings.encoding != "original" else None
    _claim(output, {**asdict(settings), "data": data, "colours": colours, **recorded})
    warn_of_flat_images(fixed_sample(next(iter(sources.values())), _FLATNESS_SAMPLE), to_rgb)
    tasks = []
    for split, source in sources.items():
        count = -(-len(source) // settings.shard_size)
        for number, positions in enumerate(even_parts(len(source), count)):
            tasks.append(_Task(split, f"{split}-{number:05}-of-{count:05}.{_SUFFIXES[settings.format]}", positions))
    orders = {split: shuffled(len(source), settings.seed) for split, source in sources.items()}
    packer = _Packer(sources, orders, settings, output, to_rgb, group_column, inputs)

    share_tasks = tasks[share[0] :: share[1]]
    waiting = [task for task in share_tasks if packer.receipt(task) is None]
    with progress_bar(len(share_tasks), "packing", "shard", len(share_tasks) - len(waiting)) as bar:
        for task, _ in zip(waiting, parallel_map(packer, waiting, workers), strict=True):
            log.log(PROGRESS, "wrote %s", task.name)
            bar.update()

    receipts = {task: receipt for task in tasks if (receipt := packer.receipt(task))}
    if len(receipts) == len(tasks):
        _refuse_an_empty_split(packer, receipts)
        splits = {}
        for split in sources:
            lengths = {task.name: receipt["samples"] for task, receipt in receipts.items() if task.split == split}
            splits[split] = {
                "name": split,
                "num_samples": sum(lengths.values()),
                "filenames": list(lengths),
                "shard_lengths": list(lengths.values()),
            }
        info = {"format_version": PACK_FORMAT_VERSION, "splits": splits, "classes": classes, "packed": asdict(settings)}
        if used := {name: value for name, value in recorded.items() if value}:
            info["settings"] = used
        write_text(output / INFO, json.dumps(info, indent=1) + "\n")
    return {
        "shards": len(tasks),
        "shards_done": len(receipts),
        "shards_written": len(waiting),
        "samples": sum(receipt["samples"] for receipt in receipts.values()),
        "skipped": [message for receipt in receipts.values() for message in receipt["skipped"]],
    }


def _refuse_an_empty_split(packer: _Packer, receipts: dict[_Task, dict[str, Any]]) -> None:
    """What was written is removed, so that the same command works once the images are mended."""
    for split, source in packer.sources.items():
        written = [receipt for task, receipt in receipts.items() if task.split == split]
        if not any(receipt["samples"] for receipt in written):
            for task in receipts:
                remove(packer.output / task.name)
            for path in (packer.output / _PROGRESS_FOLDER).iterdir():
                remove(path)
            raise UserError(
                f"None of the {len(source):,} images of {source.name} can be read, such as {written[0]['skipped'][0]}. "
                "Mend the files, and run the same command again."
            )


def _claim(output: Path, plan: dict[str, Any]) -> None:
    """Shards of two different packings must never mix."""
    path = output / _PROGRESS_FOLDER / "settings.json"
    is_used = output.exists() and bool(visible_entries(output))  # looked at first: another part may start just now
    if path.exists():
        recorded = json.loads(path.read_text())
        if changed := [name.replace("_", "-") for name in plan | recorded if recorded.get(name) != plan.get(name)]:
            raise UserError(f"{output} was packed with other {', '.join(changed)}. Use another --output.")
    elif is_used:
        raise UserError(f"{output} holds other files. Give --output a new or empty folder.")
    else:
        write_text(path, json.dumps(plan))


def _encode(data: bytes, settings: PackSettings, to_rgb: RgbConversion) -> tuple[bytes, str]:
    image = EncodedImage(data, to_rgb)
    picture = image.decode()  # even if the bytes are kept: a shard should hold nothing unreadable
    scale = settings.short_side / min(picture.size) if settings.short_side else 1
    if scale < 1:
        size = (round(picture.width * scale), round(picture.height * scale))
        picture = picture.resize(size, Image.Resampling.BICUBIC)
    elif settings.encoding == "original" or (settings.encoding == "jpeg" and image.is_plain_jpeg):
        return data, image.extension
    picture.info.clear()  # the pixels are upright and in sRGB now
    file = io.BytesIO()
    if settings.encoding == "raw":
        picture.save(file, "BMP")  # raw pixels, behind a header that every library reads
        return file.getvalue(), "bmp"
    picture.save(file, "JPEG", quality=settings.quality)
    return file.getvalue(), "jpg"
