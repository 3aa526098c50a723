"""Figures of a prediction."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rsa_jax.errors import InputError
from rsa_jax.results.plots import COLOURS, MOST_PANELS, panels

TITLES = {"literal": "Literal listener", "speaker": "Speaker", "listener": "Listener"}
MOST_UTTERANCES, MOST_NUMBERED_CELLS = 24, 100
MOST_POINTS = 200
LINES = ("-", "--", ":", "-.")


def plot_tables(tables: Mapping[str, pd.DataFrame], title: str) -> Figure:
    """Heat maps of utterances by objects. Of many utterances, those likeliest to be said are shown."""
    speaker = tables["speaker"]
    shown = _largest(speaker.max(), MOST_UTTERANCES)
    if len(shown) < len(speaker.columns):
        title = f"{title}: the {len(shown)} likeliest of {len(speaker.columns):,} utterances"
    with panels(1, len(tables), title, height=max(3.7, 1.8 + 0.22 * len(shown))) as (figure, axes):
        for ax, (name, table) in zip(axes.flat, tables.items(), strict=True):
            _draw_chances(ax, (table.T if name == "speaker" else table).loc[shown, speaker.index])
            given = "P(utterance | object)" if name == "speaker" else "P(object | utterance)"
            ax.set_title(f"{TITLES[name]}: {given}", fontsize=11)
    return figure


def _draw_chances(ax: Axes, table: pd.DataFrame) -> None:
    rows, columns = table.shape
    ax.pcolormesh(table.to_numpy(), cmap="Blues", vmin=0, vmax=1, edgecolors="white", linewidth=0.5)
    is_crowded = max(map(len, table.columns)) * columns > 40
    slant: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if is_crowded else {}
    ax.set_xticks(np.arange(columns) + 0.5, table.columns, fontsize=10, **slant)
    ax.set_yticks(np.arange(rows) + 0.5, table.index, fontsize=10)
    ax.invert_yaxis()
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    if table.size > MOST_NUMBERED_CELLS:
        ax.figure.colorbar(ax.collections[0], ax=ax)
        return
    for (row, column), chance in np.ndenumerate(table.to_numpy()):
        style: dict[str, Any] = {
            "color": "white" if chance > 0.55 else "black",
            "fontsize": 10 if columns < 7 else 8,
        }
        ax.text(column + 0.5, row + 0.5, f"{chance:.2f}", ha="center", va="center", in_layout=False, **style)


def plot_over_grid(tables: Mapping[str, pd.DataFrame], title: str) -> Figure:
    """Chances against the parameter with most values, for the targets and utterances where they vary most."""
    index = tables["speaker"].index
    sizes = {name: len(level) for name, level in zip(index.names[:-1], index.levels, strict=False)}
    parameter, *others = sorted(sizes, key=lambda name: -sizes[name])
    # A second parameter with few values gets a kind of line for each.
    lined = [name for name in others if 1 < sizes[name] <= len(LINES)][:1]
    if averaged := [name for name in others if sizes[name] > 1 and name not in lined]:
        title = f"{title}\nmean over {', '.join(averaged)}"
    means = {name: _means_along(tables[name], parameter, lined) for name in ("speaker", "listener")}
    if means["speaker"].isna().all(axis=None):
        raise InputError("there is nothing to plot, since no setting could be computed")
    spreads = {
        name: each.groupby(level=0, sort=False).std(ddof=0).max(axis=1) for name, each in means.items()
    }
    columns = min(MOST_PANELS // 2, max(map(len, spreads.values())))
    with panels(2, columns, title, sharey=True) as (figure, axes):
        for row, (name, table) in zip(axes, means.items(), strict=True):
            shown = _largest(spreads[name], columns)
            for ax, given in zip(row, shown, strict=False):
                _draw_along(ax, table.loc[given], lined)
                ax.set(xlabel=parameter, ylim=(-0.03, 1.03))
                ax.set_title(f"{TITLES[name]}, given {given}", fontsize=11)
            for ax in row[len(shown) :]:
                ax.remove()
            row[0].set_ylabel("chance")
    return figure


def _largest(values: pd.Series, count: int) -> pd.Index:
    """Their labels, in their own order."""
    return values.index[values.index.isin(values.nlargest(count).index)]


def _draw_along(ax: Axes, table: pd.DataFrame, lined: list[str]) -> None:
    parts = [own.droplevel(lined) for _, own in table.groupby(level=lined[0])] if lined else [table]
    for colour, option in zip(COLOURS, _largest(table.max(), len(COLOURS)), strict=False):
        for line, own in zip(LINES, parts if table[option].max() > 0 else (), strict=False):
            # Matplotlib leaves labels that start with _ out of a legend.
            label = f" {option}" if line == LINES[0] else None
            ax.plot(own[option].sort_index(), line, color=colour, label=label, marker="o" * (len(own) <= 5))
    for line, value in zip(
        LINES, sorted(set(table.index.get_level_values(lined[0]))) if lined else (), strict=False
    ):
        ax.plot([], line, color="0.4", label=f" {lined[0]} = {value}")
    ax.legend()


def _means_along(table: pd.DataFrame, parameter: str, lined: list[str]) -> pd.DataFrame:
    """By row name and value of the parameter, which is thinned to as many values as a figure can show."""
    level = table.index.names.index(parameter)
    step = -(-len(table.index.levels[level]) // MOST_POINTS)
    kept = table[table.index.codes[level] % step == 0] if step > 1 else table
    return kept.groupby(level=[table.index.names[-1], parameter, *lined], sort=False).mean()


def plot_tradeoff(informativity: pd.DataFrame, costs: pd.Series, speaker: pd.DataFrame, title: str) -> Figure:
    """For the first targets, every utterance's informativity against its cost, sized by its chance."""
    targets = speaker.index[:MOST_PANELS]
    columns = min(3, len(targets))
    with panels(-(-len(targets) // columns), columns, title) as (figure, axes):
        for ax, target in zip(axes.flat, targets, strict=False):
            points = pd.DataFrame(
                {"cost": costs, "value": informativity.loc[target], "chance": speaker.loc[target]}
            )
            points = points[np.isfinite(points["value"])]
            ax.scatter(
                points["cost"], points["value"], 15 + 500 * points["chance"], color=COLOURS[0], alpha=0.6
            )
            # Utterances that stand at nearly one point share a label.
            reach = np.ptp(points["value"]) or 1 if len(points) else 1
            labelled = points.nlargest(MOST_UTTERANCES // 2, "chance")
            for _, own in labelled.groupby(["cost", (12 * labelled["value"] / reach).round()]):
                names = ", ".join(own.index[:3]) + ", ..." * (len(own) > 3)
                place = own["cost"].iloc[0], own["value"].mean()
                ax.annotate(names, place, (14, 0), textcoords="offset points", va="center", fontsize=9)
            ax.set(xlabel="cost (area shows the speaker's chance)", ylabel="informativity (nats)")
            ax.set_title(f"target {target}", fontsize=11)
            ax.margins(0.15)
            ax.set_xlim(right=costs.max() + max(1, np.ptp(costs)) * 0.7)
        for ax in axes.flat[len(targets) :]:
            ax.remove()
    return figure
