"""The figures of fits."""

from collections.abc import Mapping
from itertools import combinations, islice
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rsa_jax.results.plots import COLOURS, MOST_PANELS, Z, draw_curve, label_of, row_of_panels
from rsa_jax.results.summary import CONTRASTS, OF_LENGTH, summarize

MOST_NAMED_GROUPS = 12


class FigurePanel(NamedTuple):
    #: The columns of the trials that hold a measure, and the model's forecast of it.
    observed: str
    expected: str
    label: str


ACCURACY = FigurePanel("correct", "expected_accuracy", "accuracy")
LENGTH = FigurePanel("length", "expected_length", "words per utterance")
REPETITION = FigurePanel("repeated", "expected_repetition", "same utterance as last time")


def plot_fit(
    trials: pd.DataFrame, free_play: pd.DataFrame | None, groups: pd.DataFrame | None, title: str
) -> Figure:
    """The data by block, the forecast of each trial given the real ones before it, and free play."""
    by_trial = trials["block"].nunique() == 1

    def by_block(rows: pd.DataFrame, column: str) -> pd.DataFrame:
        rows = rows[~rows["excluded"]]
        times = {"episode": rows["episode"], "block": rows["trial" if by_trial else "block"]}
        rows = rows.assign(**{name: each.rank(method="dense").astype(int) for name, each in times.items()})
        return summarize(rows, measures={"length" if "length" in column else "accuracy": column})

    has_lengths = trials["length"].max() > 1 or trials["expected_length"].max() > 1.001
    shown = [
        each
        for each in (ACCURACY, LENGTH, REPETITION)
        if trials[each.observed].notna().any() and (each is not LENGTH or has_lengths)
    ] or [LENGTH]
    parameters = [] if groups is None else list(groups["parameter"].unique())[: MOST_PANELS - len(shown)]
    with row_of_panels(len(shown) + len(parameters), title) as (figure, axes):
        for ax, (observed, expected, label) in zip(axes, shown, strict=False):
            draw_curve(ax, by_block(trials, observed), label="data", color="black")
            draw_curve(
                ax,
                by_block(trials, expected),
                label="forecast, trial by trial",
                color=COLOURS[1],
                linestyle="--",
            )
            if free_play is not None:
                draw_curve(
                    ax, by_block(free_play, observed), label="free play", color=COLOURS[0], linestyle=":"
                )
            ax.set(ylabel=label, xlabel=ax.get_xlabel().replace("block", "trial" if by_trial else "block"))
        axes[0].legend()
        for ax, name in zip(axes[len(shown) :], parameters, strict=True):
            assert groups is not None
            _draw_groups(ax, groups[groups["parameter"] == name], name)
    return figure


def _draw_groups(ax: Axes, rows: pd.DataFrame, name: str, colour: str = COLOURS[0]) -> None:
    columns, is_few = list(rows.columns[: list(rows).index("parameter")]), len(rows) <= MOST_NAMED_GROUPS
    if "identified" in rows:
        rows = rows[rows["identified"]]
    rows = rows if is_few else rows.sort_values("estimate")
    places = np.arange(len(rows))
    ax.vlines(places, rows["low"], rows["high"], color=colour, alpha=1 if is_few else 0.35)
    ax.plot(places, rows["estimate"], "o", color=colour, markersize=5 if is_few else 2)
    names = [" ".join(map(str, row)) for row in rows[columns].to_numpy()]
    ax.set_xticks(places if is_few else [], names if is_few else [], rotation=30 * (len("".join(names)) > 30))
    ax.set(
        xlabel=columns[-1] if is_few else f"each {columns[-1]}, in order",
        ylabel=name,
        xlim=(-0.7, len(rows) - 0.3),
    )


def plot_curve_fit(curves: pd.DataFrame, settings: pd.DataFrame, free: list[str], title: str) -> Figure:
    is_contrast = curves["measure"].isin(CONTRASTS)
    measures = list(curves["measure"][~is_contrast].unique())[:3]
    pairs: list[tuple[str, str | None]] = [*combinations(free, 2)] or [(free[0], None)]
    pairs = pairs[: MOST_PANELS - len(measures) - is_contrast.any()]
    with row_of_panels(len(measures) + is_contrast.any() + len(pairs), title) as (figure, axes):
        for ax, name in zip(axes, measures, strict=False):
            rows = _rows_of(curves, name)
            draw_curve(
                ax, rows.assign(mean=rows["people"], se=rows["people_se"]), color="black", label="people"
            )
            middle, half = (
                (rows["model_high"] + rows["model_low"]) / 2,
                (rows["model_high"] - rows["model_low"]) / 2,
            )
            draw_curve(ax, rows.assign(mean=middle, se=half / Z), linestyle="", marker="")
            draw_curve(ax, rows.assign(mean=rows["model"], se=0), label="best setting, and its region")
            ax.set_ylabel(_relative_label(name))
        if is_contrast.any():
            _draw_contrasts(axes[len(measures)], curves[is_contrast])
        axes[0].legend()
        for ax, pair in zip(axes[-len(pairs) :], pairs, strict=True):
            _draw_region(ax, settings, *pair)
    return figure


def plot_curve_fits(curves: Mapping[str, pd.DataFrame], estimates: pd.DataFrame, title: str) -> Figure:
    """The curves of as many groups as there are colours, and every group's estimates."""
    shown = dict(islice(curves.items(), len(COLOURS)))
    every = pd.concat(shown.values())["measure"]
    measures = list(every[~every.isin(CONTRASTS)].unique())[:3]
    parameters = list(estimates["parameter"].unique())[: MOST_PANELS - len(measures)]
    with row_of_panels(len(measures) + len(parameters), title) as (figure, axes):
        for ax, name in zip(axes, measures, strict=False):
            for (label, own), colour in zip(shown.items(), COLOURS, strict=False):
                if (own["measure"] == name).any():
                    rows = _rows_of(own, name)
                    people = rows.assign(mean=rows["people"], se=rows["people_se"])
                    draw_curve(ax, people, color=colour, label=label, linestyle="", marker="o")
                    draw_curve(ax, rows.assign(mean=rows["model"], se=0), color=colour, marker="")
            ax.set_ylabel(_relative_label(name))
        if measures:
            axes[0].legend(title="dots and bands: people\nlines: best setting", title_fontsize=10)
        for ax, name in zip(axes[len(measures) :], parameters, strict=True):
            _draw_groups(ax, estimates[estimates["parameter"] == name], name, colour="black")
    return figure


def _rows_of(curves: pd.DataFrame, measure: str) -> pd.DataFrame:
    """With the first block's length, which is 1 by definition and so was not fitted."""
    rows = curves[curves["measure"] == measure]
    if measure != "length":
        return rows
    first = dict.fromkeys(rows, 1) | {"measure": measure, "people_se": 0}
    return pd.concat([pd.DataFrame([first]), rows], ignore_index=True).assign(least=0)


def _relative_label(measure: str) -> str:
    return "length relative to the first block" if measure in OF_LENGTH else label_of(measure)


def _draw_contrasts(ax: Axes, rows: pd.DataFrame) -> None:
    rows = rows.groupby("measure", sort=False).tail(3)
    places, several = np.arange(len(rows)), rows.duplicated("measure", keep=False)
    ax.errorbar(
        rows["people"], places - 0.12, xerr=Z * rows["people_se"], fmt="o", color="black", label="people"
    )
    spread = [rows["model"] - rows["model_low"], rows["model_high"] - rows["model"]]
    ax.errorbar(rows["model"], places + 0.12, xerr=spread, fmt="o", color=COLOURS[0], label="best setting")
    ax.set_yticks(
        places, rows["measure"] + (", episode " + rows["episode"].astype(str)).where(several, ""), fontsize=9
    )
    ax.set(xlabel="share of the first block's length", ylim=(len(rows) - 0.5, -0.5))


def _draw_region(ax: Axes, settings: pd.DataFrame, x: str, y: str | None) -> None:
    """Over any further parameters, each point shows its best setting."""
    best = settings.loc[settings["distance"].idxmin()]
    shown = (
        settings.groupby([x] if y is None else [x, y])
        .agg(distance=("distance", "min"), fits=("fits", "any"))
        .reset_index()
    )
    region = shown[shown["fits"]]
    if y is None:
        ax.plot(shown[x], shown["distance"], color="0.5")
        ax.plot(region[x], region["distance"], "o", color=COLOURS[0])
        ax.set(xlabel=x, ylabel="distance from the people", yscale="symlog")
    else:
        grid = shown.pivot(index=y, columns=x, values="distance")
        behind = np.log10(1 + grid - best["distance"])
        image = ax.pcolormesh(
            grid.columns, grid.index, behind, cmap="Greys", alpha=0.6, shading="nearest", rasterized=True
        )
        ax.figure.colorbar(image, ax=ax, label="log₁₀ of distance behind the best")
        ax.scatter(region[x], region[y], min(40, 6000 / len(shown)), color=COLOURS[0])
        ax.plot(best[x], best[y], "*", color=COLOURS[1], markersize=12)
        ax.set(xlabel=x, ylabel=y)
    ax.set_title("Blue settings fit as well as the best", fontsize=11)
