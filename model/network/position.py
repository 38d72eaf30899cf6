"""Position encodings: attention has no sense of place, so each cell of the feature map gets one."""

import math

import torch
from torch import Tensor, nn


class SinePosition(nn.Module):
    frequencies: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        pairs = width // 4
        frequencies = 2 * math.pi / 10_000 ** (torch.arange(pairs) / pairs)
        self.register_buffer("frequencies", frequencies, persistent=False)

    def forward(self, rows: int, columns: int) -> Tensor:
        return _grid(self._axis(rows)[:, None], self._axis(columns)[None, :])

    def _axis(self, cells: int) -> Tensor:
        places = torch.arange(1, cells + 1, device=self.frequencies.device).float()
        # Not `/ cells`: ONNX would copy that number to the GPU, which CUDA graphs cannot capture.
        angles = (places / places[-1])[:, None] * self.frequencies
        return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)


class LearnedPosition(nn.Module):
    TABLE = 50

    def __init__(self, width: int) -> None:
        super().__init__()
        self.rows = nn.Parameter(torch.rand(self.TABLE, width // 2))
        self.columns = nn.Parameter(torch.rand(self.TABLE, width // 2))

    def forward(self, rows: int, columns: int) -> Tensor:
        return _grid(
            self._axis(self.columns, columns)[None, :], self._axis(self.rows, rows)[:, None]
        )

    def _axis(self, table: Tensor, cells: int) -> Tensor:
        # An axis longer than the table is squeezed into it, so that every image size runs.
        places = torch.arange(cells, device=table.device)
        return table[torch.minimum(places, places * self.TABLE // (places[-1] + 1))]


def _grid(first: Tensor, second: Tensor) -> Tensor:
    halves = [first + torch.zeros_like(second), second + torch.zeros_like(first)]
    return torch.cat(halves, dim=-1).flatten(0, 1)  # (rows * columns, width)
