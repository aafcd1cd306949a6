"""A headless matplotlib figure that can be saved or embedded in a page."""

import io
from pathlib import Path

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dualbench.files import write_atomically
from dualbench.rendering.plots import get_image_format

# Okabe and Ito's colours, which are distinguishable for colour-blind readers.
BLUE, ORANGE, GREEN, RED, PURPLE, SKY = "#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9"
COLOURS = (BLUE, ORANGE, GREEN, RED, PURPLE, SKY)
GREY = "#666666"
# A series with more markers than this is rasterized, even in a vector format.
MAX_VECTOR_MARKERS = 2000


class HeadlessFigure(Figure):
    """A matplotlib Figure that Jupyter shows without pyplot."""

    @staticmethod
    def create_panels(title: str, count: int = 1, height: float = 5.6) -> tuple[HeadlessFigure, list[Axes]]:
        figure = HeadlessFigure(figsize=(6.4, height), layout="constrained")
        axes = list(figure.subplots(count, sharex=True, squeeze=False)[:, 0])
        axes[0].set_title(title, fontsize=11)
        return figure, axes

    def add_legend(self) -> HeadlessFigure:
        if any(axes.get_legend_handles_labels()[0] for axes in self.axes):
            self.legend(loc="outside lower center", ncols=3, frameon=False, fontsize=9)
        return self

    def _repr_png_(self) -> bytes:
        return self.to_bytes("png")

    def to_bytes(self, image_format: str) -> bytes:
        buffer, metadata = io.BytesIO(), {"Date": None} if image_format == "svg" else None
        with rc_context({"svg.hashsalt": "dualbench"}):
            self.savefig(buffer, format=image_format, dpi=130, metadata=metadata)
        return buffer.getvalue()

    def save(self, path: str | Path) -> None:
        """Write the figure atomically, in the format given by the extension of `path`."""
        write_atomically(path, self.to_bytes(get_image_format(path)))
