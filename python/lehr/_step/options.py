"""What a TrainStep's updates are asked to do."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    clip_grad_norm: float | None
    clip_grad_value: float | None
    bucket_cap_mb: float | None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and not value > 0:
                raise ValueError(f"TrainStep: {name} is {value}; use a positive number, or None")
