"""What a run shows of itself: a table, TensorBoard events, and pictures."""

import csv
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure
from torch.utils.tensorboard import SummaryWriter

from model.run_files import CURVES_FILE, METRICS_FILE, TENSORBOARD_FOLDER
from model.storage import staged

COLUMNS = ("epoch", "step", "minutes", "loss", "cross_entropy", "l1", "giou", "ap", "ap50", "f1")

Row = dict[str, float]


def write_metrics(folder: Path, history: Sequence[Row]) -> None:
    with staged(folder / METRICS_FILE) as partial, partial.open("w", newline="") as file:
        writer = csv.DictWriter(file, COLUMNS)
        writer.writeheader()
        writer.writerows(
            {
                name: f"{value:.10g}" if name == "step" else f"{value:.5g}"
                for name, value in row.items()
            }
            for row in history
        )


def open_tensorboard(folder: Path, step: int) -> SummaryWriter:
    # A killed run may have logged steps that are about to be repeated.
    return SummaryWriter(str(folder / TENSORBOARD_FOLDER), purge_step=step + 1)


def log_row(board: SummaryWriter, row: Row) -> None:
    for name in row.keys() & COLUMNS[3:]:
        board.add_scalar(name, row[name], int(row["step"]))
    board.flush()


def plot_curves(folder: Path, history: Sequence[Row]) -> None:
    figure = Figure(figsize=(12, 3.6), layout="constrained")
    panels = {
        "Training loss, last layer": ("cross_entropy", "l1", "giou"),
        "Validation AP": ("ap", "ap50"),
        "Validation F1": ("f1",),
    }
    for axes, (title, names) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        for name in names:
            rows = [row for row in history if name in row]
            axes.plot([row["epoch"] for row in rows], [row[name] for row in rows], ".-", label=name)
        axes.set(title=title, xlabel="epoch")
        axes.set_xlim(left=0)
        axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
        axes.grid(alpha=0.3)
        axes.legend()
    with staged(folder / CURVES_FILE) as partial:
        figure.savefig(partial, dpi=110)
