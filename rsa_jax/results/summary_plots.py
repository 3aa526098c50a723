"""Figures of a summary: curves, a measure against a parameter, heat maps, and people beside agents."""

from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rsa_jax.errors import InputError, unknown
from rsa_jax.results.plots import (
    COLOURS,
    MOST_PANELS,
    draw_band,
    draw_curve,
    draw_heat_map,
    draw_post_test,
    draw_switching,
    label_of,
    panels,
    row_of_panels,
    value_labels,
)
from rsa_jax.results.summary import (
    AT_FIRST_BLOCK,
    CONTRASTS,
    OF_LENGTH,
    counted_from_one,
    has_single_words,
    swept_columns,
)

KINDS = ("curves", "parameter", "heatmap")
#: A sweep is drawn as curves up to this many lines in a panel, and rows of panels.
MOST_CURVES = (10, 3)
#: The measures that the default figure leaves out: always, from curves, and from values at one block.
UNPLOTTED = ("in_group_accuracy", "out_group_accuracy", "time_to_consensus", "jump", "generalisation")
NOT_AS_CURVES = (*UNPLOTTED, *CONTRASTS)
NOT_AT_ONE_BLOCK = (*UNPLOTTED, "in_group_length", "out_group_length")
#: Measures that share a panel where the figure has one setting, by the start or the end of their names.
FAMILIES = {
    "alignment": lambda name: name.startswith("alignment_"),
    "convention used": lambda name: name.endswith(("_convention_within", "_convention_across")),
    "first words": lambda name: name in ("strangers_convention", "other_convention"),
}
#: People's lengths are on another scale if their first block is further from the agents' than this factor.
SAME_SCALE = 1.25
MOST_BESIDE_PEOPLE = 6


def plot_sweep(
    summary: pd.DataFrame,
    title: str | None = None,
    by: Sequence[str] | None = None,
    kind: str | None = None,
    measures: Sequence[str] | None = None,
    episode: int | None = None,
    block: int | None = None,
) -> Figure:
    """Curves if there are few settings; else the values at one block, over one or two parameters."""
    if summary["mean"].isna().all():
        raise InputError("there is nothing to plot, since no setting could be computed")
    swept = swept_columns(summary)
    levels = {name: summary[name].nunique() for name in swept}
    varied = sorted((name for name in swept if levels[name] > 1), key=lambda name: -levels[name])
    by = varied[:2] if by is None else [by] if isinstance(by, str) else list(by)
    for name in by:
        if name not in swept:
            raise unknown("swept parameter", name, swept)
    if len(by) > 2 or kind not in (None, *KINDS):
        raise InputError(f"a plot takes one or two parameters, and its kind is one of {', '.join(KINDS)}")
    if kind not in (None, "curves") and not by:
        raise InputError(f"the kind {kind!r} needs a sweep, but this result has one setting")
    others, is_timed = [name for name in varied if name not in by], (episode, block) != (None, None)
    if is_timed and (kind == "curves" or not by):
        raise InputError("episode and block choose the moment at which a sweep is drawn against a parameter")
    few = all(levels[name] <= most for name, most in zip(by, MOST_CURVES, strict=False))
    if not by or (kind is None and few and not others and not is_timed):
        kind = "curves"
    elif kind is None:
        kind = "parameter" if len(by) == 1 or (is_timed and levels[by[1]] <= len(COLOURS)) else "heatmap"

    rows = summary[_wanted(summary, measures, kind == "curves") & summary["mean"].notna()]
    rows = rows if kind == "curves" else last_cells(rows, episode, block)
    if others:
        title = f"{title or ''}\nmean over {', '.join(others)}"
        cell = [*by, "measure", *["episode", "block"] * (kind == "curves")]
        # Settings share their random numbers, so the mean of their standard errors is the safe bound.
        rows = rows.groupby(cell, sort=False, as_index=False)[["mean", "se"]].mean()
    most = MOST_PANELS if measures is None else None
    if kind == "curves":
        return plot_summary(rows, title, by, most)
    when = ", ".join(
        f"{name} {at}" for name, at in (("episode", episode), ("block", block)) if at is not None
    )
    return _plot_at_one_block(rows, title, by, kind == "heatmap" and len(by) == 2, when or "at the end", most)


def last_cells(summary: pd.DataFrame, episode: int | None = None, block: int | None = None) -> pd.DataFrame:
    """Each setting's last row of each measure, among those of this episode and block."""
    is_early = summary["block"] == 1
    rows = summary[is_early | ~summary["measure"].isin(AT_FIRST_BLOCK)] if block is None else summary
    for name, wanted in (("episode", episode), ("block", block)):
        if wanted is not None and wanted not in set(rows[name]):
            raise InputError(f"there is no {name} {wanted!r} here; the last is {rows[name].max()}")
        rows = rows if wanted is None else rows[rows[name] == wanted]
    return rows.drop_duplicates([*swept_columns(summary), "measure"], keep="last")


def _wanted(summary: pd.DataFrame, measures: Sequence[str] | None, curves: bool) -> pd.Series:
    names = summary["measure"]
    if measures is None:
        return ~names.isin(
            [*(NOT_AS_CURVES if curves else NOT_AT_ONE_BLOCK), *OF_LENGTH * has_single_words(summary)]
        )
    measures = [measures] if isinstance(measures, str) else measures
    for name in set(measures) - set(names):
        raise unknown("measure", name, dict.fromkeys(names))
    return names.isin(measures)


def plot_summary(
    summary: pd.DataFrame,
    title: str | None = None,
    by: Sequence[str] | None = None,
    most: int | None = MOST_PANELS,
) -> Figure:
    """A panel for each measure, a line for each value of `by[0]`, and a row for each value of `by[1]`."""
    by, measures = swept_columns(summary) if by is None else list(by), _panel_measures(summary)
    if not by:
        return _plot_one_setting(summary, title, measures, most)
    styles = _line_styles(summary, by[0])
    if len(by) == 1:
        with row_of_panels(len(measures[:most]), title) as (figure, axes):
            for ax, name in zip(axes, measures, strict=False):
                _draw_lines(ax, summary, name, by[0], styles)
            _legend_below(figure, axes[0], len(axes))
        return figure

    labels = value_labels(summary[by[1]].unique().tolist())
    measures = measures[: most and max(1, most // len(labels))]
    with panels(len(labels), len(measures), title, sharey="col") as (figure, grid):
        for row, (value, label) in zip(grid, labels.items(), strict=True):
            for ax, name in zip(row, measures, strict=True):
                _draw_lines(ax, summary[summary[by[1]] == value], name, by[0], styles)
                ax.set_title(f"{by[1]} = {label}", fontsize=11)
        _legend_below(figure, grid[0, 0], len(measures))
    return figure


def _panel_measures(summary: pd.DataFrame) -> list[str]:
    """The post-test's two lengths share a panel."""
    names = list(dict.fromkeys(summary["measure"]))
    return [name for name in names if name != "out_group_length" or "in_group_length" not in names]


def _plot_one_setting(
    summary: pd.DataFrame, title: str | None, measures: list[str], most: int | None
) -> Figure:
    families: dict[str, list[str]] = {}
    for name in measures:
        family = next(
            (each for each, has in FAMILIES.items() if has(name) and sum(map(has, measures)) > 1), name
        )
        families.setdefault(family, []).append(name)
    with row_of_panels(len(list(families)[:most]), title) as (figure, axes):
        for ax, (family, names) in zip(axes, families.items(), strict=False):
            if family == "first words":
                draw_switching(ax, summary)
            elif names == [family]:
                _draw_measure(ax, summary, family, summary)
            else:
                among = summary[summary["measure"].isin(names)]
                for colour, (name, rows) in zip(COLOURS, among.groupby("measure", sort=False), strict=False):
                    draw_curve(
                        ax, rows, among, color=colour, label=label_of(str(name).removeprefix(f"{family}_"))
                    )
                ax.set_ylabel(family)
                ax.legend()
    return figure


def _line_styles(summary: pd.DataFrame, column: str) -> dict[Any, dict[str, Any]]:
    labels = value_labels(summary[column].unique().tolist())
    colours: Any = COLOURS
    if pd.api.types.is_numeric_dtype(summary[column]) and len(labels) > 3:
        colours = mpl.colormaps["viridis"](np.linspace(0, 0.9, len(labels)))
    return {
        value: {"color": colours[number % len(colours)], "label": f"{column} = {label}"}
        for number, (value, label) in enumerate(labels.items())
    }


def _draw_lines(
    ax: Axes, summary: pd.DataFrame, name: str, column: str, styles: dict[Any, dict[str, Any]]
) -> None:
    for value, style in styles.items():
        _draw_measure(ax, summary[summary[column] == value], name, summary, **style)


def _draw_measure(ax: Axes, rows: pd.DataFrame, name: str, among: pd.DataFrame, **style: Any) -> None:
    present = set(rows["measure"])
    if name == "in_group_length" and {name, "out_group_length"} <= present:
        draw_post_test(ax, rows, **style)
    elif name in present:
        draw_curve(ax, rows[rows["measure"] == name], among[among["measure"] == name], **style)
        ax.set_ylabel(label_of(name))
        if name == "switching":
            ax.axhline(0, color="0.7", linewidth=0.8)


def _plot_at_one_block(
    cells: pd.DataFrame, title: str | None, by: Sequence[str], as_map: bool, when: str, most: int | None
) -> Figure:
    measures = list(dict.fromkeys(cells["measure"]))[:most]
    with row_of_panels(len(measures), title) as (figure, axes):
        for ax, name in zip(axes, measures, strict=True):
            rows, label = cells[cells["measure"] == name].sort_values(by[0]), f"{label_of(name)}, {when}"
            if as_map:
                draw_heat_map(ax, rows, by[0], by[1], label)
                continue
            styles = _line_styles(cells, by[1]) if len(by) == 2 else {None: {"color": COLOURS[0]}}
            for value, style in styles.items():
                own = rows[rows[by[1]] == value] if len(by) == 2 else rows
                draw_band(ax, own[by[0]], own, marker="." * (len(own) <= 40), **style)
            ax.set(xlabel=by[0], ylabel=label)
        if len(by) == 2 and not as_map:
            _legend_below(figure, axes[0], len(axes))
    return figure


def _legend_below(figure: Figure, ax: Axes, panel_count: int) -> None:
    """A sweep's lines fill its panels, and leave no room for a legend."""
    handles = ax.get_legend_handles_labels()
    figure.legend(*handles, loc="outside lower center", ncols=min(4, 2 * panel_count), fontsize=9)


def check_beside_people(people: pd.DataFrame, settings: int) -> None:
    if swept_columns(people):
        raise InputError(f"people must be one group, but differ in {', '.join(swept_columns(people))}")
    if settings > MOST_BESIDE_PEOPLE:
        raise InputError(
            f"{settings:,} settings are too many to draw beside people; sweep up to {MOST_BESIDE_PEOPLE}"
        )


def plot_beside_people(
    summary: pd.DataFrame, people: pd.DataFrame, title: str | None, measures: Sequence[str] | None = None
) -> Figure:
    """The measures that both have, on the same axes. A sweep has a line for each setting."""
    swept, summary = swept_columns(summary), summary.dropna(subset="mean")
    names = pd.Series("model", summary.index)
    if swept:
        parts = [
            f"{name} = " + summary[name].map(value_labels(summary[name].unique().tolist())) for name in swept
        ]
        names = pd.concat(parts, axis="columns").agg(", ".join, axis="columns")
    check_beside_people(people, names.nunique())
    groups = {"people": counted_from_one(people)} | {
        str(name): own for name, own in summary.groupby(names, sort=False)
    }

    firsts = {
        name: own.loc[own["measure"] == "length", "mean"].iloc[:1].mean() for name, own in groups.items()
    }
    is_relative = max(abs(np.log(each / firsts["people"])) for each in firsts.values()) > np.log(SAME_SCALE)
    for name, own in groups.items() if is_relative else ():
        scale = np.where(own["measure"].isin(OF_LENGTH), firsts[name], 1)
        groups[name] = own.assign(mean=own["mean"] / scale, se=own["se"] / scale, least=0)
    # Length stays in view where only the agents' is always one word.
    is_wanted = _wanted(summary, measures, curves=True) | (
        (summary["measure"] == "length") & is_relative & (not measures)
    )
    wanted = summary[is_wanted & summary["measure"].isin(people["measure"])]
    if wanted.empty:
        raise InputError("the people and the model have no such measure in common")

    shown, both = _panel_measures(wanted)[: None if measures else MOST_PANELS], pd.concat(groups.values())
    with row_of_panels(len(shown), title) as (figure, axes):
        for ax, measure in zip(axes, shown, strict=True):
            for colour, (name, own) in zip(("black", *COLOURS), groups.items(), strict=False):
                _draw_measure(ax, own, measure, both, color=colour, label=f" {name}")
            if is_relative and measure in OF_LENGTH:
                ax.set_ylabel("length relative to the first block")
        axes[0].legend()
    return figure
