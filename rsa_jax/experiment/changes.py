"""Changes from a given episode on: to a parameter, to contact or turnover, or to who is there."""

from typing import Any

import numpy as np

from rsa_jax.errors import InputError, unknown
from rsa_jax.experiment.schema import PRIOR_NUMBERS, Experiment
from rsa_jax.experiment.society import Society
from rsa_jax.text import shown

#: Chances that shape the population, and so never reach a kernel.
RATES = ("contact", "turnover")
MOVES = ("join", "leave")


def in_order(experiment: Experiment) -> list[tuple[str, dict[str, Any]]]:
    return sorted(experiment.changes.items(), key=lambda change: change[1]["episode"])


def rate_by_episode(experiment: Experiment, name: str, episodes: int) -> np.ndarray:
    rates = np.full(episodes, getattr(experiment, name))
    for _, change in in_order(experiment):
        rates[change["episode"] - 1 :] = change.get(name, rates[change["episode"] - 1 :])
    return rates


def has_turnover(experiment: Experiment) -> bool:
    return bool(experiment.turnover) or any(change.get("turnover") for change in experiment.changes.values())


def check_changes(experiment: Experiment, episodes: int) -> None:
    """Their keys and episodes. The numbers' ranges are checked with the experiment's own."""
    allowed, seen = ["episode", *MOVES, *RATES, *experiment.single_numbers()], set()
    for name, change in experiment.changes.items():
        episode = change.get("episode")
        if episode is None:
            raise InputError(f"changes.{name} needs the episode from which it holds")
        if type(episode) is not int or episode < 1:
            raise InputError(f"changes.{name}.episode = {shown(episode)} must be a whole number from 1")
        if episode > episodes:
            raise InputError(f"changes.{name}.episode = {episode} never comes; there are {episodes} episodes")
        if len(change) == 1:
            raise InputError(f"changes.{name} changes nothing")
        for key, value in change.items():
            if key in PRIOR_NUMBERS:
                raise InputError(f"changes.{name}: {key} belongs to the prior, which agents keep for life")
            if key == "repair_above" and key not in allowed:
                raise InputError(f"changes.{name}: give the experiment a repair_above to start from")
            if key not in allowed and key in Experiment.model_fields:
                raise InputError(f"changes.{name}: {key} cannot change during a run; let another kind join")
            if key not in allowed:
                raise InputError(f"changes.{name}: {unknown('key', key, allowed)}")
            if key in experiment.vary:
                raise InputError(f"changes.{name}: {key} is set for each agent in [vary]")
            if key in RATES and (type(value) not in (int, float) or not 0 <= value <= 1):
                raise InputError(f"changes.{name}.{key} = {shown(value)} must be a number from 0 to 1")
            if key not in ("episode", *MOVES) and (episode, key) in seen:
                raise InputError(f"{key} changes twice at episode {episode}")
            seen.add((episode, key))


def stays_after_moves(experiment: Experiment, society: Society) -> tuple[tuple[int, int], ...]:
    """Each agent's first and last episode, from 0. One who joins is absent until then."""
    stays, moved = np.array(society.stays), set()
    for name, change in in_order(experiment):
        for move in change.keys() & set(MOVES):
            if experiment.topology in ("design", "chain"):
                raise InputError(f"changes.{name}.{move}: a {experiment.topology} itself says who is there")
            for agent in _agents_called(change[move], society, f"changes.{name}.{move}"):
                if (agent, move) in moved or (agent, "leave") in moved:
                    raise InputError(
                        f"changes.{name}: agent {society.agents[agent]!r} can join once, and then leave once"
                    )
                moved.add((agent, move))
                stays[agent, MOVES.index(move)] = change["episode"] - 1 - (move == "leave")
    return tuple(map(tuple, stays.tolist()))


def _agents_called(names: Any, society: Society, where: str) -> set[int]:
    """Each name is that of an agent, a kind or a community."""
    found: set[int] = set()
    for name in map(str, names if isinstance(names, list | tuple) else [names]):
        meanings = [[society.agent_index(name)]] if name in society.agents else []
        if name in society.kinds:
            meanings.append([at for at, kind in enumerate(society.kind_of) if society.kinds[kind] == name])
        if any(name in group for group in society.groups):
            meanings.append([at for at, own in enumerate(society.membership) if name in society.groups[own]])
        if not meanings:
            known = [*society.kinds, *society.communities, *society.agents]
            raise InputError(f"{where}: {unknown('kind, community or agent', name, known)}")
        if any(each != meanings[0] for each in meanings):
            raise InputError(f"{where}: {name!r} is the name of more than one agent, kind or community")
        found.update(meanings[0])
    return found
