"""What `predict` asks and is answered, as plain values that need neither JAX nor pandas."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from rsa_jax.experiment.world import World

#: JAX's within a kernel, and NumPy's afterwards; None for a table that the agent lacks.
type AnyArray = Any
#: What a row of a history may give.
FIELDS = ("role", "target", "utterance", "response", "partner", "community", "context")


class Question(NamedTuple):
    #: Each trial's place in its source, for messages, and the fields that it gives.
    history: Sequence[tuple[str, Mapping[str, Any]]] = ()
    partner: str | None = None
    community: Any = None
    context: str | Iterable[str] | None = None


class AgentTables(NamedTuple):
    """One agent's tables, with any settings on a first axis. An agent with no lexicon has the first two."""

    speaker: Float[AnyArray, "*setting target utterance"]
    listener: Float[AnyArray, "*setting utterance response"]
    literal: Float[AnyArray, "*setting utterance response"] = None
    lexicon: Float[AnyArray, "*setting word object"] = None
    #: What a built-in speaker weighs by alpha.
    informativity: Float[AnyArray, "*setting target utterance"] = None
    membership: Float[AnyArray, "*setting community"] = None


class Answers(NamedTuple):
    """For some settings of a grid that share their structure."""

    rows: np.ndarray
    #: Its first context is the one that was asked about.
    world: World
    communities: list[Any]
    tables: AgentTables
    status: str
    engine: str
    effort: int
    numerical_error: float
