"""Finds which column of a file of messages holds what."""

import re
from collections.abc import Mapping
from itertools import chain

import pandas as pd

from rsa_jax.errors import InputError, unknown
from rsa_jax.tabular import column_list, require_columns

REQUIRED = ("game", "block", "text")
# Other names that reference-game software gives each column.
ALIASES = {
    "game": ("run", "game_id", "dyad", "dyad_id", "pair", "pair_id"),
    "episode": ("partner_num", "stage_num"),
    "block": ("block_num", "rep", "rep_num", "repetition", "round", "round_num"),
    "trial": ("trial_num", "trial_id"),
    "room": ("room_id", "room_num"),
    "target": ("tangram", "intended_name"),
    "text": ("message", "contents", "utterance"),
    "role": ("sender", "sender_role"),
    "speaker": ("speaker_id", "describer", "player", "player_id"),
    "listener": ("listener_id", "matchers"),
    "response": ("clicked_name", "choice", "selection"),
    "correct": ("is_correct",),
    "exclude": ("excluded",),
    "irrelevant": ("message_irrelevant",),
    "phase": (),
    "condition": (),
}
# Refbank's names, which count only where a file has none of those above.
REFBANK_ALIASES = {
    "target": ("target_image",),
    "response": ("selected_image", "choice_id"),
    "condition": ("condition_id",),
}


def expected_names(named: Mapping[str, str]) -> list[str]:
    """The names that mark a file's header, with the spelling to give them."""
    for name in named:
        if name not in ALIASES:
            raise unknown("kind of column", name, ALIASES)
    aliases = [alias for name, others in ALIASES.items() for alias in (name, *others)]
    return [*aliases, *chain(*REFBANK_ALIASES.values()), *filter(None, named.values())]


def find_columns(
    table: pd.DataFrame, named: Mapping[str, str], required: tuple[str, ...] = REQUIRED
) -> dict[str, str]:
    """The file's column for each of ours that it has. Naming a column "" turns its search off."""
    spellings = {column.casefold(): column for column in table.columns}
    found = {name: spellings.get(column.casefold(), column) for name, column in named.items() if column}
    require_columns(table, found.values())
    free = [column for column in table.columns if column not in found.values()]
    for name in ALIASES:
        if name in named:
            continue
        candidates = _candidates(name, free, has_roles="role" in found)
        if len(candidates) > 1:
            options = " and ".join(map(repr, candidates))
            raise InputError(
                f"{table.attrs['path']}: both {options} could be the {name}; choose with --{name}"
            )
        if candidates:
            found[name] = candidates[0]
    missing = [name for name in required if name not in found]
    if missing:
        options = ", ".join(f"--{name}" for name in missing)
        raise InputError(
            f"{table.attrs['path']} has no column for {', '.join(missing)}; "
            f"found: {column_list(table)}; name yours with {options}"
        )
    return {name: found[name] for name in ALIASES if name in found}


def columns_called(columns: list[str], names: list[str] | tuple[str, ...]) -> list[str]:
    return [column for column in columns if _bare(column) in map(_bare, names)]


def _candidates(name: str, columns: list[str], has_roles: bool) -> list[str]:
    found = (
        columns_called(columns, [name])
        or columns_called(columns, ALIASES[name])
        or columns_called(columns, REFBANK_ALIASES.get(name, ()))
    )
    # Refbank's tables, joined into one, have two columns for the trial and two for a player.
    if sorted(found) == ["trial_id", "trial_num"]:
        return ["trial_num"]
    if sorted(found) == ["describer", "player_id"]:
        return ["player_id" if has_roles else "describer"]
    return found


def _bare(name: str) -> str:
    # Empirica puts "data." before the columns that an experiment defines.
    return re.sub(r"^data\.|[\s_.-]", "", name.casefold())
