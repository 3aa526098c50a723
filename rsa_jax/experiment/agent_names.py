"""The names of agents that an edge list, a graph or a design mentions: their spelling and their order."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from numbers import Real

from rsa_jax.errors import InputError
from rsa_jax.text import MISSING, NUMBER, SPREADSHEET_ERRORS, plain_id, shown

#: Two agents, and perhaps their weight.
Edge = tuple[str, str] | tuple[str, str, float]


def agent_name(value: object, listed: Collection[str]) -> str:
    """A cell as an agent's name, where 2.0 is agent 2. A name that the user has `listed` stays as it is."""
    text = str(value)
    return text if text in listed else plain_id(text)


def weighted(pair: tuple[str, str], weight: object) -> Edge:
    if not isinstance(weight, Real) or not 0 <= float(weight) <= 1e30:
        raise InputError(
            f"the weight of {shown(pair[0])} and {shown(pair[1])}, {shown(weight)}, must be 0 or more"
        )
    return *pair, float(weight)


def refuse_gap(text: str, listed: Collection[str], is_literal_na: bool) -> None:
    """Refuse a cell that marks a missing value, which would join all such rows in one agent."""
    if (text in MISSING or text in SPREADSHEET_ERRORS) and text not in listed and not is_literal_na:
        raise InputError(f"{text} marks a gap; if it is an agent's name, list agents")


def are_numbers(names: Iterable[str]) -> bool:
    return all(NUMBER.fullmatch(name) for name in names)


def in_natural_order(names: Collection[str]) -> list[str]:
    """Numbers by value, and other names alphabetically with a2 before a10."""
    if are_numbers(names):
        return sorted(names, key=lambda name: (float(name), name))
    return sorted(names, key=lambda name: (_natural_key(name), name))


def check_spellings(names: Iterable[str]) -> None:
    """Refuse names that differ only by a slip, such as Ann and ann, or 01 and 1."""
    spellings: dict[str, str] = {}
    for name in names:
        plain = " ".join(unicodedata.normalize("NFKC", name).casefold().split())
        first = spellings.setdefault(plain.lstrip("#0").rstrip(".").removesuffix(",0"), name)
        if first != name:
            raise InputError(
                f"{shown(first)} and {shown(name)} may be one agent; spell them alike, or list agents"
            )


def _natural_key(name: str) -> list[str | tuple[int, str]]:
    # Text and digits alternate. Digits compare by their count first, which orders them as numbers.
    parts = re.split(r"(\d+)", name.casefold())
    return [(len(part.lstrip("0")), part.lstrip("0")) if at % 2 else part for at, part in enumerate(parts)]
