"""Where a trained model is run."""

from __future__ import annotations

from dataclasses import dataclass

from imgclsmob_tp.config import Config


@dataclass(frozen=True)
class Hardware:
    device: str
    num_gpus: int
    batch_size: int | None
    workers: int | None
    log_interval: int

    @classmethod
    def of(cls, config: Config) -> Hardware:
        return cls(config.device, config.num_gpus, config.batch_size, config.num_data_workers, config.log_interval)
