"""A picture of one run's network, coloured by convention over time."""

import networkx
import numpy as np
import pandas as pd
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from rsa_jax.errors import InputError, unknown
from rsa_jax.results.plots import COLOURS, panels

MOST_PANELS = 4


def plot_network(trials: pd.DataFrame, run: int = 1, target: str | None = None) -> Figure:
    """A few episodes from first to last. Lines join agents who have met so far."""
    trials = trials[(trials["run"] == run) & (trials["phase"] == "game")]
    if trials.empty:
        raise InputError(f"there is no run {run}; runs count from 1")
    target = target or min(map(str, trials["target"]))
    if target not in set(trials["target"]):
        raise unknown("target", target, sorted(set(trials["target"])))
    graph = networkx.from_pandas_edgelist(trials, "speaker", "listener")
    places = (
        networkx.kamada_kawai_layout(graph)
        if len(graph) <= 200 and networkx.is_connected(graph)
        else networkx.spring_layout(graph, seed=0)
    )
    said = trials[trials["target"] == target]
    commonest = list(said["utterance"].astype(str).value_counts().index[: len(COLOURS) - 1])
    episodes = np.unique(
        np.linspace(trials["episode"].min(), trials["episode"].max(), MOST_PANELS).round()
    ).astype(int)
    with panels(1, len(episodes), f"Latest utterance for {target}, run {run}") as (figure, axes):
        for ax, episode in zip(axes.flat, episodes, strict=True):
            met = trials.loc[trials["episode"] <= episode, ["speaker", "listener"]].drop_duplicates()
            lines = [(places[one], places[other]) for one, other in met.itertuples(index=False)]
            ax.add_collection(
                LineCollection(lines, colors="0.5", linewidths=0.5, alpha=min(0.5, 60 / len(lines)), zorder=0)
            )
            latest = (
                said[said["episode"] <= episode]
                .groupby("speaker", observed=True)["utterance"]
                .last()
                .astype(str)
            )
            kinds = {agent: latest.get(agent) if latest.get(agent) in commonest else None for agent in graph}
            for kind, colour in (*zip(commonest, COLOURS, strict=False), (None, "0.85")):
                points = np.reshape([places[agent] for agent in graph if kinds[agent] == kind], (-1, 2))
                ax.scatter(
                    *points.T,
                    color=colour,
                    s=min(120, 4000 / len(graph)),
                    label=f" {kind or 'other or none'}",
                )
            ax.set_title(f"after episode {episode}")
            ax.set_axis_off()
        figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside right center")
    return figure
