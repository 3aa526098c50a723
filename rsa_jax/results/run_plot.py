"""A look inside one run: what each agent said, how that was taken, and what it believed."""

from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from rsa_jax.errors import unknown
from rsa_jax.results.plots import COLOURS, panels

MOST_AGENTS, MOST_NAMED_PARTNERS = 4, 8
TRIAL = ["episode", "trial"]


def plot_run(
    trials: pd.DataFrame, beliefs: pd.DataFrame | None, title: str, agents: Sequence[Any] | None = None
) -> Figure:
    """A row for each agent, along its own trials. `trials` and `beliefs` hold one run."""
    trials = trials.astype(dict.fromkeys(["speaker", "listener"], str))
    players = list(dict.fromkeys(trials[["speaker", "listener"]].to_numpy().ravel()))
    shown = players[:MOST_AGENTS] if agents is None else list(map(str, agents))
    for agent in set(shown) - set(players):
        raise unknown("agent", agent, players)
    if agents is None and len(players) > MOST_AGENTS:
        title = f"{title}: {MOST_AGENTS} of {len(players):,} agents"

    objects = list(trials["target"].cat.categories)
    palette = COLOURS[:6] if len(objects) <= 6 else mpl.colormaps["tab20"](np.arange(len(objects)) % 20)
    colours = to_rgba_array(palette)[: len(objects)]
    utterances = [each for each in trials["utterance"].cat.categories if each in set(trials["utterance"])]
    most_rows = max(len(utterances), 0 if beliefs is None else beliefs["word"].nunique())
    size = {"height": float(np.clip(0.9 + 0.2 * most_rows, 2, 9)), "width": 6.5}
    with panels(len(shown), 1 + (beliefs is not None), title, **size) as (figure, axes):
        for row, agent in zip(axes, shown, strict=True):
            own = trials[(trials["speaker"] == agent) | (trials["listener"] == agent)].reset_index(drop=True)
            _draw_speech(row[0], own[own["speaker"] == agent], utterances, colours)
            row[0].set_ylabel(f"{agent} says")
            if beliefs is not None:
                _draw_beliefs(
                    row[1], own[TRIAL].merge(beliefs[beliefs["agent"].astype(str) == agent]), colours
                )
                row[1].set_ylabel(f"{agent} believes")
            for ax in row:
                _mark_partners(ax, own, agent)
        for ax in axes[-1]:
            ax.set_xlabel("the agent's trials")
        handles = [
            Patch(color=colour, label=f" {name}") for name, colour in zip(objects, colours, strict=True)
        ]
        key = "A ring shows the target, and its filling the response; × is an error."
        if beliefs is not None:
            key += "\nA belief shows what a word most likely means to the partner; paler is less sure."
        figure.legend(handles=handles, loc="outside lower center", ncols=6, title=key, title_fontsize=9)
    return figure


def _draw_speech(ax: Axes, said: pd.DataFrame, utterances: list[str], colours: np.ndarray) -> None:
    if said.empty:
        ax.text(0.5, 0.5, "only listens", ha="center", color="0.4", transform=ax.transAxes)
    x, y = said.index.to_numpy() + 1, pd.Index(utterances).get_indexer(said["utterance"])
    faces, rings = (colours[said[name].cat.codes] for name in ("response", "target"))
    ax.scatter(
        x, y, 90 if len(said) < 40 else 30, faces, edgecolors=rings, linewidths=2.5 if len(said) < 40 else 1
    )
    wrong = ~said["correct"].to_numpy(bool)
    ax.scatter(x[wrong], y[wrong], 22 if len(said) < 40 else 10, "black", marker="x", linewidths=1)
    ax.set_yticks(range(len(utterances)), utterances, fontsize=9)
    ax.set_ylim(len(utterances) - 0.5, -0.5)


def _draw_beliefs(ax: Axes, beliefs: pd.DataFrame, colours: np.ndarray) -> None:
    """After each trial. The strength of a colour is the lead of a word's best object over its next."""
    words = list(dict.fromkeys(beliefs["word"]))
    meanings = np.nan_to_num(beliefs["meaning"].to_numpy()).reshape(
        -1, len(words), beliefs["object"].nunique()
    )
    lead = np.diff(np.sort(meanings, axis=-1)[..., -2:])[..., 0]
    image = colours[meanings.argmax(axis=-1)]
    image[..., 3] = lead / max(1, lead.max())
    extent = 0.5, len(meanings) + 0.5, len(words) - 0.5, -0.5
    ax.imshow(image.swapaxes(0, 1), aspect="auto", extent=extent, interpolation="nearest")
    ax.set_yticks(range(len(words)), words, fontsize=9)


def _mark_partners(ax: Axes, own: pd.DataFrame, agent: str) -> None:
    ax.set_xlim(0.5, len(own) + 0.5)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    firsts = own.drop_duplicates("episode")
    for place, trial in zip(firsts.index, firsts.itertuples(), strict=True):
        if place:
            ax.axvline(place + 0.5, color="0.4", linewidth=0.7)
        if len(firsts) <= MOST_NAMED_PARTNERS:
            partner = trial.listener if trial.speaker == agent else trial.speaker
            ax.text(place + 0.7, 1.02, f"with {partner}", transform=ax.get_xaxis_transform(), fontsize=9)
