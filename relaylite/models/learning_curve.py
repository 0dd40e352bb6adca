"""The picture of a run's history. matplotlib is optional, and imported only here."""

import io
import os
from pathlib import Path
from typing import Any

import numpy as np

from relaylite.formats import write_atomically
from relaylite.ir.errors import RelayError
from relaylite.models.runs import Run
from relaylite.models.treebanks import FilePath

_FORMATS = ("png", "svg", "pdf")
_POINTS_PER_EPOCH = 10


def check_plot_file(path: FilePath) -> None:
    """Raise now whatever would keep `plot_learning_curve` from drawing to `path`."""
    _format(path)
    _new_figure()


def plot_learning_curve(run: Run, path: FilePath) -> None:
    """Draw the training loss and the accuracy, as PNG, SVG or PDF by the file's suffix."""
    figure = _new_figure()
    loss_axes, accuracy_axes = figure.subplots(1, 2, sharex=True)
    figure.suptitle(f"{run.model} on {Path(run.files[0]).name if run.files else 'generated data'}")

    steps, means = [], []
    for number, epoch in enumerate(run.history):
        count = len(epoch.losses)
        points = np.column_stack([number + np.arange(1, count + 1) / count, epoch.losses])
        steps += list(points)
        means += [part.mean(0) for part in np.array_split(points, min(count, _POINTS_PER_EPOCH))]
    loss_axes.plot(*np.reshape(steps, (-1, 2)).T, color="C0", alpha=0.3, lw=0.7, label="each step")
    loss_axes.plot(*np.reshape(means, (-1, 2)).T, color="C0", label="smoothed")
    loss_axes.set(ylabel="training loss per label", ylim=(0, None))
    loss_axes.legend(frameon=False)

    accuracies = [epoch.accuracy for epoch in run.history]
    accuracy_axes.plot(range(1, len(accuracies) + 1), accuracies, "o-", color="C1", label="test")
    accuracy_axes.set(ylabel="test accuracy")
    if run.best_epoch is not None:
        dev = np.array([epoch.dev_accuracy for epoch in run.history], float)
        accuracy_axes.plot(range(1, len(dev) + 1), dev, "o-", color="C2", label="development")
        accuracy_axes.set(ylabel="accuracy")
        accuracy_axes.legend(frameon=False)
    accuracy_axes.margins(y=0.2)
    if accuracies:
        chosen = len(accuracies) - 1 if run.best_epoch is None else run.best_epoch
        point = (chosen + 1, accuracies[chosen])
        accuracy_axes.annotate(
            f"{point[1]:.3f}", point, (4, 8), textcoords="offset points", ha="right"
        )

    for axes in (loss_axes, accuracy_axes):
        axes.set(xlabel="epoch")
        axes.xaxis.get_major_locator().set_params(integer=True)
        axes.grid(alpha=0.3)
    picture = io.BytesIO()
    figure.savefig(picture, format=_format(path))
    write_atomically(path, picture.getvalue())


def _format(path: FilePath) -> str:
    suffix = Path(path).suffix.lower().removeprefix(".")
    if suffix not in _FORMATS:
        raise RelayError(f"{os.fspath(path)}: expected a name that ends in .png, .svg or .pdf")
    return suffix


def _new_figure() -> Any:
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise RelayError("drawing a plot needs matplotlib: pip install matplotlib") from None
    return Figure(figsize=(9, 3.6), dpi=130, layout="constrained")
