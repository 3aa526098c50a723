"""The package's style of figure, and how one measure is drawn in one panel."""

import io
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from rsa_jax.results.summary import AT_FIRST_BLOCK, measure_range

COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
STYLE: Any = {
    "text.parse_math": False,  # Users' names stay text.
    "font.size": 12,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 10,
    # Publishers refuse Type 3 fonts, and editors need text that is not outlines.
    "pdf.fonttype": 42,
    "ps.fonttype": 42,
    "svg.fonttype": "none",
    "svg.hashsalt": "rsa_jax",
}
LABELS = {"length": "words per utterance"}
#: The most panels of a default figure.
MOST_PANELS = 6
Z = 1.96


class Plot(Figure):
    """A figure that keeps its style when it is saved, and that notebooks show without pyplot."""

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with mpl.rc_context(STYLE):
            super().savefig(*arguments, **options)

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png", dpi=100)
        return image.getvalue()


@contextmanager
def panels(
    rows: int, columns: int, title: str | None = None, height: float = 3.7, width: float = 4.6, **options: Any
) -> Iterator[tuple[Figure, Any]]:
    """A figure in the package's style, and its grid of axes."""
    with mpl.rc_context(STYLE):
        figure = Plot(figsize=(width * columns, height * rows + 0.3), layout="constrained", dpi=150)
        if title:
            figure.suptitle(title, fontweight="bold")
        yield figure, figure.subplots(rows, columns, squeeze=False, **options)


@contextmanager
def row_of_panels(count: int, title: str | None) -> Iterator[tuple[Figure, list[Axes]]]:
    """So many panels, in rows of three."""
    columns = 2 if count == 4 else min(3, count)
    with panels(-(-count // columns), columns, title) as (figure, axes):
        for ax in axes.flat[count:]:
            ax.remove()
        yield figure, list(axes.flat[:count])


def label_of(measure: str) -> str:
    return LABELS.get(measure, measure.replace("_", " "))


def interval(rows: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """The ends of each row's 95% interval, within the values that its measure can take."""
    mean, margin = rows["mean"].to_numpy(), Z * rows["se"].fillna(0).to_numpy()
    least, most = measure_range(str(rows["measure"].iloc[0]) if "measure" in rows and len(rows) else "")
    least = min(least, rows["least"].min()) if "least" in rows else least  # For a measure that was rescaled.
    return np.maximum(mean - margin, np.minimum(least, mean)), np.minimum(
        mean + margin, np.maximum(most, mean)
    )


def draw_error_bars(ax: Axes, x: Any, rows: pd.DataFrame, **style: Any) -> None:
    (low, high), mean = interval(rows), rows["mean"].to_numpy()
    style = {"color": COLOURS[0], "marker": "o", "capsize": 4, **style}
    ax.errorbar(x, mean, [mean - low, high - mean], **style)


def draw_band(ax: Axes, x: Any, rows: pd.DataFrame, **style: Any) -> None:
    """A line with its 95% interval. A lone point has an error bar."""
    if len(rows) == 1:
        draw_error_bars(ax, x, rows, **style | {"marker": "o"})
        return
    ax.plot(x, rows["mean"], **style)
    ax.fill_between(x, *interval(rows), color=style["color"], alpha=0.2, linewidth=0)


def draw_curve(ax: Axes, rows: pd.DataFrame, among: pd.DataFrame | None = None, **style: Any) -> None:
    """One measure's rows. With a few episodes, each has its own stretch of the axis.

    `among` holds the rows of all the curves in the panel, which must share one axis.
    """
    rows = rows.sort_values(["episode", "block"])
    cells = (rows if among is None else among)[["episode", "block"]].drop_duplicates()
    episodes, blocks = int(cells["episode"].max()), int(cells["block"].max())
    one_each = cells["episode"].is_unique
    at_first = "measure" in rows and rows["measure"].isin(AT_FIRST_BLOCK).any()
    by_episode = episodes > 1 and (episodes > 6 or one_each or at_first)
    points = cells["episode"].nunique() if by_episode else len(cells)
    style = {"color": COLOURS[0], "marker": "o" if points <= 30 else "", "markersize": 4} | style

    if by_episode:
        shown = rows[rows["block"] == 1] if at_first else rows.groupby("episode").tail(1)
        stretches = [(shown["episode"], shown)]
        ax.set_xlabel("episode" if one_each else f"episode (its {'first' if at_first else 'last'} block)")
    else:
        stretches = [
            ((own["episode"] - 1) * (blocks + 1) + own["block"], own) for _, own in rows.groupby("episode")
        ]
        ax.set_xlabel("block" if episodes == 1 else "block, with each partner in turn")
    for number, (x, own) in enumerate(stretches):
        draw_band(ax, x, own, **(style if number == 0 else style | {"label": None}))
    if episodes > 1 and not by_episode:
        shown = cells[(cells["block"] - 1) % -(-blocks * episodes // 14) == 0]
        ax.set_xticks(
            (shown["episode"] - 1) * (blocks + 1) + shown["block"],
            [str(int(each)) for each in shown["block"]],
        )
    else:
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def draw_post_test(ax: Axes, rows: pd.DataFrame, kind: str = "length", **style: Any) -> None:
    pair = rows[rows["measure"].isin([f"in_group_{kind}", f"out_group_{kind}"])].sort_values("measure")
    draw_error_bars(ax, ["in-group", "out-group"], pair, **style)
    ax.set(xlabel="stranger in the post-test", ylabel=label_of(kind), xlim=(-0.5, 1.5))


def draw_switching(ax: Axes, summary: pd.DataFrame) -> None:
    """How often a speaker's first words to a stranger are in the stranger's code, and in the other one."""
    for side, (name, label) in enumerate(
        (("strangers_convention", "in the stranger's code"), ("other_convention", "in the other code"))
    ):
        rows = summary[summary["measure"] == name]
        x = rows["episode"] + 0.36 * (side - 0.5)
        ax.bar(x, rows["mean"], 0.36, color=COLOURS[side], label=label)
        draw_error_bars(ax, x, rows, color="black", marker="", linestyle="", capsize=2, linewidth=1)
    ax.set(xlabel="episode", ylabel="first words to a stranger", ylim=(0, 1.1), yticks=np.linspace(0, 1, 6))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.legend(loc="upper left")


def draw_heat_map(ax: Axes, rows: pd.DataFrame, x: str, y: str, label: str, **style: Any) -> None:
    """The mean of `rows` at each x and y. Settings with no numbers stay blank."""
    grid, se = (rows.pivot_table(index=y, columns=x, values=each, dropna=False) for each in ("mean", "se"))
    if "vmin" not in style and grid.min(axis=None) < 0:
        reach = float(grid.abs().max(axis=None))
        style = {"cmap": "RdBu_r", "vmin": -reach, "vmax": reach} | style
    image = ax.imshow(grid, origin="lower", aspect="auto", **style)
    row, column = np.nonzero((grid.abs() <= Z * se.reindex_like(grid)).to_numpy())
    if len(row):
        size = min(30, 3000 / max(grid.shape) ** 2)
        ax.scatter(column, row, size, color="0.55", marker="x", linewidths=min(1, size / 10))
        ax.set_title("× does not differ from 0", fontsize=10)
    for axis, values in ((ax.xaxis, grid.columns), (ax.yaxis, grid.index)):
        ticks = range(0, len(values), -(-len(values) // 7))
        labels = list(value_labels(values[ticks].tolist()).values())
        is_crowded = axis is ax.xaxis and sum(map(len, labels)) > 28
        slant: dict[str, Any] = {"rotation": 45, "ha": "right"} if is_crowded else {}
        axis.set_ticks(list(ticks), labels, fontsize=9, **slant)
    ax.set(xlabel=x, ylabel=y)
    ax.figure.colorbar(image, ax=ax, label=label)


def value_labels(values: Collection[Any]) -> dict[Any, str]:
    """Each value as text, with as few digits as tell them apart."""
    for digits in range(4, 18):
        labels = {
            value: f"{value:.{max(digits, 6 * value.is_integer())}g}"
            if isinstance(value, float)
            else str(value)
            for value in values
        }
        if len(set(labels.values())) == len(labels):
            break
    return labels
