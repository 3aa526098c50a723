"""`predict`: what one agent would do next, before any play or after a history."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from rsa_jax.errors import InputError
from rsa_jax.experiment.grid import with_grid
from rsa_jax.experiment.loading import load
from rsa_jax.experiment.schema import Experiment
from rsa_jax.experiment.settings import Settings, expand
from rsa_jax.results.histories import History, name_of, read_history
from rsa_jax.runner.question import Answers, Question
lazy from rsa_jax.results.prediction import Prediction
lazy from rsa_jax.results.running import Grid
lazy from rsa_jax.runner import prediction


def predict(
    experiment: str | Path | Experiment,
    history: History = (),
    partner: Any = None,
    community: Any = None,
    context: str | Iterable[str] | None = None,
    seed: int = 0,
    *,
    grid: Grid | None = None,
    agent: Any = None,
    run: Any = None,
) -> Prediction:
    """One agent's next choices with its latest partner, or with `partner`, who may be a stranger.

    A partner whose community is never given belongs to the agent's own, which is the first that the history
    names. The community "unknown" is inferred from how the partner talks. A history may also be a table of
    games, from which `run` and `agent` pick one player. With a `grid`, the tables cover every setting.
    """
    loaded = load(experiment, seed=seed)
    if grid is not None:
        loaded = with_grid(loaded, grid) if isinstance(grid, Mapping) else with_grid(loaded, {}, grid)
    settings = settings_to_predict(loaded)
    question = Question(read_history(history, agent, run), name_of(partner), community, context)
    return Prediction(loaded, settings, answer(loaded, settings, question))


def settings_to_predict(experiment: Experiment) -> Settings:
    changed = [name for name in experiment.numbers() if name.startswith("changes.")]
    for table, is_set in (("vary", experiment.vary), ("kinds", experiment.kinds), ("changes", changed)):
        if is_set:
            raise InputError(
                f"predict takes one agent with fixed keys, so set {table} to {{}} and give that agent's"
            )
    return expand(experiment)


def answer(experiment: Experiment, settings: Settings, question: Question) -> list[Answers]:
    """This alone loads JAX, so that a command can run it in another process while it loads the rest."""
    return prediction.answer(experiment, settings, question)
