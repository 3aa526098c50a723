"""Figures of a summary: curves with 95% intervals, and heat maps of a sweep."""

import io
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from rsa_jax.errors import InputError, unknown
from rsa_jax.results.summary import CONTRASTS

COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
STYLE: Any = {
    "text.parse_math": False,  # Users' names stay text.
    "font.size": 12,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 10,
}
LABELS = {"length": "words per utterance"}
#: A sweep is drawn as curves up to this many lines in a panel, and rows of panels.
MOST_CURVES = (10, 4)
#: The measures that the default figure leaves out: always, from curves, and from maps of last values.
UNPLOTTED = ("in_group_accuracy", "out_group_accuracy", "time_to_consensus", "jump", "generalisation")
NOT_AS_CURVES = (*UNPLOTTED, *CONTRASTS)
NOT_AS_MAPS = (*UNPLOTTED, "in_group_length", "out_group_length")
#: These too, where every utterance was one word.
OF_LENGTH = ("length", "in_group_length", "out_group_length", *CONTRASTS)


class Plot(Figure):
    """A figure that notebooks show without pyplot."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png", dpi=100)
        return image.getvalue()


@contextmanager
def panels(
    rows: int, columns: int, title: str | None = None, height: float = 3.7, **options: Any
) -> Iterator[tuple[Figure, Any]]:
    """A figure in the package's style, and its grid of axes."""
    with mpl.rc_context(STYLE):
        figure = Plot(figsize=(4.6 * columns, height * rows + 0.3), layout="constrained", dpi=150)
        if title:
            figure.suptitle(title, fontweight="bold")
        yield figure, figure.subplots(rows, columns, squeeze=False, **options)


def swept_columns(summary: pd.DataFrame) -> list[str]:
    return list(summary.columns[: list(summary.columns).index("measure")])


def draw_curve(ax: Axes, rows: pd.DataFrame, among: pd.DataFrame | None = None, **style: Any) -> None:
    """One measure's rows. With a few episodes, each has its own stretch of the axis.

    `among` holds the rows of all the curves in the panel, which must share one axis.
    """
    rows = rows.sort_values(["episode", "block"])
    cells = (rows if among is None else among)[["episode", "block"]].drop_duplicates()
    episodes, blocks = int(cells["episode"].max()), int(cells["block"].max())
    one_each = cells["episode"].is_unique
    style = {"color": COLOURS[0], "marker": "o" if len(cells) <= 30 else "", "markersize": 4} | style
    by_episode = episodes > 1 and (episodes > 6 or one_each)
    if by_episode:
        shown = rows.groupby("episode").tail(1)
        stretches = [(shown["episode"], shown)]
        ax.set_xlabel("episode" if one_each else "episode (its last block)")
    else:
        stretches = [
            ((own["episode"] - 1) * (blocks + 1) + own["block"], own) for _, own in rows.groupby("episode")
        ]
        ax.set_xlabel("block" if episodes == 1 else "block, with each partner in turn")
    for number, (x, own) in enumerate(stretches):
        ax.plot(x, own["mean"], **(style if number == 0 else style | {"label": None}))
        margin = 1.96 * own["se"].fillna(0)
        ax.fill_between(
            x, own["mean"] - margin, own["mean"] + margin, color=style["color"], alpha=0.2, linewidth=0
        )
    if episodes > 1 and not by_episode:
        shown = cells[(cells["block"] - 1) % -(-blocks * episodes // 14) == 0]
        ax.set_xticks(
            (shown["episode"] - 1) * (blocks + 1) + shown["block"],
            [str(int(each)) for each in shown["block"]],
        )
    else:
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def draw_post_test(ax: Axes, rows: pd.DataFrame, kind: str = "length", **style: Any) -> None:
    pair = rows.set_index("measure").loc[[f"in_group_{kind}", f"out_group_{kind}"]]
    style = {"color": COLOURS[0], "marker": "o", "capsize": 4, **style}
    ax.errorbar(["in-group", "out-group"], pair["mean"], 1.96 * pair["se"].fillna(0), **style)
    ax.set(xlabel="stranger in the post-test", ylabel=LABELS.get(kind, kind), xlim=(-0.5, 1.5))


def plot_summary(summary: pd.DataFrame, title: str | None = None, by: Sequence[str] | None = None) -> Figure:
    """A panel for each measure, a line for each value of `by[0]`, and a row for each value of `by[1]`."""
    by = swept_columns(summary) if by is None else list(by)
    measures = [name for name in dict.fromkeys(summary["measure"]) if name != "out_group_length"]
    labels = {name: _labels(summary[name].unique().tolist()) for name in by}
    facets = (
        [(f"{by[1]} = {labels[by[1]][value]}", own) for value, own in summary.groupby(by[1], sort=False)]
        if len(by) > 1
        else [("", summary)]
    )
    columns = len(measures) if len(by) > 1 or len(measures) <= 4 else 3
    values = list(dict.fromkeys(summary[by[0]])) if by else [None]
    ordered = by and pd.api.types.is_numeric_dtype(summary[by[0]]) and len(values) > 3
    colours = mpl.colormaps["viridis"](np.linspace(0, 0.9, len(values))) if ordered else COLOURS
    with panels(
        len(facets) * -(-len(measures) // columns), columns, title, sharey="col" if len(by) > 1 else False
    ) as (figure, axes):
        cells = [(*facet, name) for facet in facets for name in measures]
        for ax, (heading, facet, name) in zip(axes.flat, cells, strict=False):
            for number, value in enumerate(values):
                rows = facet[facet[by[0]] == value] if by else facet
                style: dict[str, Any] = {
                    "color": colours[number % len(colours)],
                    "label": f"{by[0]} = {labels[by[0]][value]}" if by else None,
                }
                if name not in set(rows["measure"]):
                    continue
                if name == "in_group_length":
                    draw_post_test(ax, rows, **style)
                else:
                    draw_curve(
                        ax, rows[rows["measure"] == name], summary[summary["measure"] == name], **style
                    )
                    ax.set_ylabel(LABELS.get(name, name.replace("_", " ")))
            ax.set_title(heading, fontsize=11)
        for ax in axes.flat[len(cells) :]:
            ax.remove()
        if by:
            axes[0, 0].legend()
    return figure


def draw_heat_map(ax: Axes, rows: pd.DataFrame, x: str, y: str, label: str, **style: Any) -> None:
    """The mean of `rows` at each x and y. Settings with no numbers stay blank."""
    grid = rows.pivot_table(index=y, columns=x, values="mean", dropna=False)
    if "vmin" not in style and grid.min(axis=None) < 0:
        reach = float(grid.abs().max(axis=None))
        style = {"cmap": "RdBu_r", "vmin": -reach, "vmax": reach} | style
    image = ax.imshow(grid, origin="lower", aspect="auto", **style)
    for axis, values in ((ax.xaxis, grid.columns), (ax.yaxis, grid.index)):
        ticks = range(0, len(values), -(-len(values) // 7))
        labels = list(_labels(values[ticks].tolist()).values())
        is_crowded = axis is ax.xaxis and sum(map(len, labels)) > 28
        slant: dict[str, Any] = {"rotation": 45, "ha": "right"} if is_crowded else {}
        axis.set_ticks(list(ticks), labels, fontsize=9, **slant)
    ax.set(xlabel=x, ylabel=y)
    ax.figure.colorbar(image, ax=ax, label=label)


def last_cells(summary: pd.DataFrame) -> pd.DataFrame:
    """Each setting's last row of each measure."""
    return summary.drop_duplicates([*swept_columns(summary), "measure"], keep="last")


def plot_sweep(
    summary: pd.DataFrame,
    title: str | None = None,
    by: Sequence[str] | None = None,
    kind: str | None = None,
    measures: Sequence[str] | None = None,
) -> Figure:
    """Curves if there are few settings; else each measure's last value over one or two parameters."""
    if summary["mean"].isna().all():
        raise InputError("there is nothing to plot, since no setting could be computed")
    swept = swept_columns(summary)
    levels = {name: summary[name].nunique() for name in swept}
    varied = sorted((name for name in swept if levels[name] > 1), key=lambda name: -levels[name])
    by = varied[:2] if by is None else [by] if isinstance(by, str) else list(by)
    for name in by:
        if name not in swept:
            raise unknown("swept parameter", name, swept)
    if len(by) > 2 or kind not in (None, "curves", "heatmap"):
        raise InputError("a plot takes one or two parameters, and its kind is 'curves' or 'heatmap'")
    others = [name for name in varied if name not in by]
    few = all(levels[name] <= most for name, most in zip(by, MOST_CURVES, strict=False))
    curves = kind == "curves" or not by or (kind is None and few and not others)
    summary = summary[_wanted(summary, measures, curves) & summary["mean"].notna()]
    final = summary if curves else last_cells(summary)
    if others:
        title = f"{title or ''}\nmean over {', '.join(others)}"
        cell = [*by, "measure", *["episode", "block"] * curves]
        final = final.groupby(cell, sort=False, as_index=False)["mean"].mean().assign(se=0.0)
    return plot_summary(final, title, by) if curves else _plot_last_values(final, title, by)


def _wanted(summary: pd.DataFrame, measures: Sequence[str] | None, curves: bool) -> pd.Series:
    names = summary["measure"]
    if measures is None:
        # A large sweep brings only last values, where a length of 1 may be the end of a reduction.
        means = summary["mean"].dropna()
        single_words = np.allclose(means[names == "length"], 1) and np.allclose(
            means[names.isin(CONTRASTS)], 0
        )
        return ~names.isin([*(NOT_AS_CURVES if curves else NOT_AS_MAPS), *OF_LENGTH * single_words])
    measures = [measures] if isinstance(measures, str) else measures
    for name in set(measures) - set(names):
        raise unknown("measure", name, dict.fromkeys(names))
    return names.isin(measures)


def _plot_last_values(final: pd.DataFrame, title: str | None, by: Sequence[str]) -> Figure:
    measures = list(dict.fromkeys(final["measure"]))
    columns = min(3, len(measures))
    with panels(-(-len(measures) // columns), columns, title) as (figure, axes):
        for ax, name in zip(axes.flat, measures, strict=False):
            rows = final[final["measure"] == name]
            label = f"{name}, at the end"
            if len(by) == 2:
                draw_heat_map(ax, rows, by[0], by[1], label)
            else:
                rows = rows.sort_values(by[0])
                ax.errorbar(
                    rows[by[0]], rows["mean"], 1.96 * rows["se"].fillna(0), color=COLOURS[0], marker="."
                )
                ax.set(xlabel=by[0], ylabel=label)
        for ax in axes.flat[len(measures) :]:
            ax.remove()
    return figure


def _labels(values: Collection[Any]) -> dict[Any, str]:
    """Each value as text, with as few digits as tell them apart."""
    for digits in range(6, 18):
        labels = {
            value: f"{value:.{digits}g}" if isinstance(value, float) else str(value) for value in values
        }
        if len(set(labels.values())) == len(labels):
            break
    return labels
