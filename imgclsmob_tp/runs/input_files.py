"""The files that a command reads, which none of its outputs may replace."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from imgclsmob_tp.config import Config
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.runs.storage.run_folder import RunFolder


def input_files(config: Config, sources: Iterable[Source], *models: str | None) -> Iterator[str | Path | None]:
    """`models` are model files, run folders, or folders of timm's or transformers'."""
    yield from (config.model_code, config.classes, config.data_dir, config.train_data, config.val_data)
    yield config.test_data
    for source in sources:
        yield from source.files()
    for model in (config.resume, *models):
        yield model
        if model and (folder := RunFolder(model)).path.is_dir():
            yield from folder.files() if folder.config.exists() else folder.path.rglob("*")
