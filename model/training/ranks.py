"""The device, and this process's place among those that `torchrun` started."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from typing import Any, TypeVar

import torch
from torch import distributed

from model.errors import UserError
from model.machine import usable_cores

T = TypeVar("T")


@dataclass(frozen=True)
class Ranks:
    device: torch.device
    index: int = 0
    count: int = 1

    @property
    def leads(self) -> bool:
        """Rank 0 keeps the clock and writes the run."""
        return self.index == 0

    @cached_property
    def half_precision(self) -> torch.dtype | None:
        """The 16-bit type that this device runs faster than fp32, if any."""
        if self.device.type == "cuda":
            return (
                torch.bfloat16
                if torch.cuda.is_bf16_supported(including_emulation=False)
                else torch.float16
            )
        if self.device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16"):
            return torch.bfloat16
        return None

    def autocast(self) -> torch.autocast:
        return torch.autocast(
            self.device.type, self.half_precision, enabled=bool(self.half_precision)
        )

    def share(self, items: Sequence[T]) -> Sequence[T]:
        return items[self.index :: self.count]

    def gather(self, value: T) -> list[T]:
        """Every rank's value, rank 0's first."""
        if self.count == 1:
            return [value]
        values: list[Any] = [None] * self.count
        distributed.all_gather_object(values, value)
        return values


def own_cores() -> int:
    """This rank's share of its machine."""
    return max(1, usable_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))


@contextmanager
def join_ranks(device_name: str) -> Iterator[Ranks]:
    device = _device(device_name)
    torch.set_num_threads(own_cores())
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Ranks(device)
        return
    if device.type != "cpu":
        device = torch.device(device.type, int(os.environ["LOCAL_RANK"]))
        torch.accelerator.set_device_index(device)
    # Checking a large data set takes the ranks very different times.
    distributed.init_process_group(
        distributed.get_default_backend_for_device(device), timeout=timedelta(hours=1)
    )
    try:
        yield Ranks(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()


def _device(name: str) -> torch.device:
    if name == "auto":
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise UserError(f"Cannot train on {name}: {str(error).splitlines()[0]}") from error
