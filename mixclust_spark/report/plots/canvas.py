"""The style, labels and embedding that all figures share."""

import base64
import io
import threading
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from mixclust_spark.report.colours import LINE_COLOUR, TEXT_COLOUR

# In inches: small, so that text stays legible when a figure is scaled to a phone.
_DEFAULT_SIZE = (4.6, 3.7)

_MAX_LABEL_LENGTH = 32
_OFFSETS = np.array([(0, 0), (0, 1), (0, -1), (1, 0), (-1, 0), (1, 1), (-1, -1), (-1, 1), (1, -1)])
_SVG_PARAMS: Any = {"svg.fonttype": "none", "svg.hashsalt": "mixclust"}
_RENDER_LOCK = threading.RLock()


@contextmanager
def _lock_rendering() -> Iterator[None]:
    """Apply `_SVG_PARAMS` and a warning filter. Both are global, so threads must not interleave.

    `rc_context` would also revert the rcParams that the user's threads set in the meantime.
    """
    with _RENDER_LOCK, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        previous_params = {key: rcParams[key] for key in _SVG_PARAMS}
        rcParams.update(_SVG_PARAMS)
        try:
            yield
        finally:
            rcParams.update(previous_params)


class Plot(Figure):
    """A figure with a notebook representation."""

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png", dpi=110)
        return buffer.getvalue()

    def to_data_url(self) -> str:
        """Return an SVG `data:` URL. Text stays text, so the browser's fonts cover any script."""
        buffer = io.BytesIO()
        with _lock_rendering():
            self.savefig(buffer, format="svg", dpi=220, metadata={"Date": None})
        return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()


class Plots(dict[str, Plot]):
    """Figures by name. A notebook displays all of them."""

    def _repr_html_(self) -> str:
        return "".join(
            f'<img alt="{name}" style="max-width:100%" src="{plot.to_data_url()}">'
            for name, plot in self.items()
        )


def create_plot(
    title: str, x: str, y: str, size: tuple[float, float] = _DEFAULT_SIZE
) -> tuple[Plot, Axes]:
    plot = Plot(figsize=size, layout="constrained", facecolor="white")
    FigureCanvasAgg(plot)
    axes = plot.add_subplot(facecolor="white")
    axes.set_title(title, loc="left", fontsize=11.5, fontweight="bold", color=TEXT_COLOUR)
    axes.set_xlabel(x, fontsize=10, color=TEXT_COLOUR, parse_math=False)
    axes.set_ylabel(y, fontsize=10, color=TEXT_COLOUR, parse_math=False)
    axes.tick_params(labelsize=9.5, color=LINE_COLOUR, labelcolor=TEXT_COLOUR)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[:].set_color(LINE_COLOUR)
    return plot, axes


def truncate_label(name: str, max_length: int = _MAX_LABEL_LENGTH) -> str:
    """Fit `name` on one line by eliding its middle, since names often differ only in a suffix."""
    name = " ".join("".join(c if c.isprintable() else " " for c in name).split())
    half = max_length // 2
    return (
        name
        if len(name) <= max_length
        else f"{name[:half]}\N{HORIZONTAL ELLIPSIS}{name[1 - half :]}"
    )


def label_points(
    plot: Plot, axes: Axes, labels: Iterable[tuple[int, np.ndarray, str]], size: float
) -> None:
    """Annotate each (id, position, colour), unless every offset overlaps an earlier label."""
    with _lock_rendering():
        plot.draw_without_rendering()  # resolves the constrained layout
    occupied: list[Bbox] = []
    frame, pixels = axes.get_window_extent(), plot.dpi / 72
    for id_, position, colour in labels:
        extent = size * np.array([0.64 * len(str(id_)) + 0.65, 1.55])  # in points, with its box
        for offset in _OFFSETS * extent:
            corner = axes.transData.transform(position) + (offset - extent / 2) * pixels
            box = Bbox([corner, corner + extent * pixels])
            inside = frame.contains(*box.min) and frame.contains(*box.max)
            if inside and not box.count_overlaps(occupied):
                occupied.append(box)
                axes.annotate(
                    str(id_),
                    tuple(position),
                    tuple(offset),
                    textcoords="offset points",
                    ha="center",
                    va="center",
                    fontsize=size,
                    color=TEXT_COLOUR,
                    in_layout=False,
                    bbox={"boxstyle": "round,pad=0.18", "fc": "#ffffffe0", "ec": colour, "lw": 1},
                )
                break
