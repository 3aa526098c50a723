"""Every key of an experiment file, with its type, range and default."""

import html
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

from rsa_jax.registry import ENGINES, MEASURES, PRIORS, PriorEntry
from rsa_jax.text import shown

Number = Annotated[float, Field(strict=True)]
NonNegative = Annotated[Number, Field(ge=0, le=1e7)]
Chance = Annotated[Number, Field(ge=0, le=1)]
Count = Annotated[int, Field(strict=True, ge=1)]
Flag = Annotated[bool, Field(strict=True)]
Name = Annotated[str, StringConstraints(pattern=r"^\S+$")]
Names = Annotated[tuple[Name, ...], Field(min_length=1)]
Label = Annotated[str, StringConstraints(min_length=1), Field(coerce_numbers_to_str=True)]
Code = Annotated[str, StringConstraints(pattern=r"^[\w.]+:[\w.<>]+$")] | Callable[..., Any]

Title = Annotated[str, StringConstraints(pattern=r"^[\w-]+$")]
Weights = tuple[Annotated[Number, Field(gt=0)], ...]
#: A header that names the objects, and then rows that each start with their word or sense.
StoredTable = tuple[tuple[str | Number, ...], ...]

#: The numbers that kernels trace, so that a grid over them compiles once.
TRACED = (
    "alpha",
    "listener_alpha",
    "cost_weight",
    "bias",
    "population_sd",
    "community_sd",
    "partner_sd",
    "epsilon",
    "discount",
    "lexicon_scale",
    "lapse",
)
SDS = ("population_sd", "community_sd", "partner_sd")
PRIOR_NUMBERS = (*SDS, "bias", "lexicon_scale")
#: The tables of named tables, whose keys go by dotted names such as kinds.rebels.alpha.
NESTED = ("kinds", "changes")
#: Keys that format 1 lacked. A stored experiment may have a parameter of that name, which then keeps it.
NEWER_KEYS = (
    *("tolerance", "lexicon", "lexicons", "senses", "lexicon_weights", "sense_weights", "lexicon_scale"),
    *("fixed_words", "recursion", "lapse", "first_speaker", "turnover", "repair_above", "most_repairs"),
    *("rule_state", "kinds", "changes"),
)
#: The keys that may hold a user's function.
FUNCTION_KEYS = ("prior", "meanings", "rule_state", "utility", "listener", "likelihood", "agent")


class Strict(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Variation(Strict):
    """How one parameter differs between agents. Exactly one field is given."""

    agents: tuple[Number, ...] | None = None
    communities: tuple[Number, ...] | None = None
    uniform: tuple[Number, Number] | None = None
    lognormal: tuple[Annotated[Number, Field(gt=0)], NonNegative] | None = None


class DesignRow(Strict):
    """One meeting of a fixed design, or one of its trials if `block` is given."""

    episode: Count
    speaker: Label
    listener: Label
    block: Count | None = None
    target: Name | None = None
    context: Names | None = None
    condition: Label | None = None


@dataclass(frozen=True)
class Origin:
    """The file that an experiment was loaded from, which has no bearing on whether two are equal."""

    file: Path | None = field(default=None, compare=False)


def key(default: Any, description: str) -> Any:
    return Field(default=default, description=description)


class Experiment(Strict):
    """A model, a game and how often to play it. Build one with `rsa_jax.load`."""

    name: str = key("experiment", "names the figure and the default output folder")
    description: str = key("", "one line about the experiment")

    objects: Annotated[Count, Field(ge=2, le=100)] | Names = key(2, "a count, or names")
    words: Annotated[Count, Field(le=1000)] | Names = key(2, "a count, or names")
    leans: Names | None = key(None, "the object that each word leans to; unset, by lexicon, or evenly")
    max_length: Count = key(1, "words in the longest conjunction")
    conjunctions: Literal["all", "same-object"] | tuple[str, ...] = key(
        "all", 'all, same-object, or a list such as ["w1 w2"]'
    )
    word_costs: tuple[NonNegative, ...] | None = key(None, "the cost of each word; unset, 1 each")
    object_prior: Weights | None = key(None, "a weight for each object; unset, uniform")
    contexts: Annotated[Count, Field(ge=2)] | Annotated[tuple[Names, ...], Field(min_length=1)] | None = key(
        None, "a size, or lists of objects; unset, all objects"
    )

    meanings: Literal["graded", "real", "boolean"] | Code = key("graded", "graded, real, boolean or code")
    conjunction: Literal["product", "logit", "and"] = key("product", "product, logit or and")
    prior: Name | Code = key("binned", f"{', '.join(PRIORS)} or code")
    lexicon: StoredTable | None = key(None, "a table of words by objects: a file, or rows")
    lexicon_scale: Annotated[Number, Field(ge=0, le=1e3)] = key(1.0, "multiplies the log fits in the tables")
    fixed_words: Names | None = key(None, "the words that keep their row of lexicon")
    lexicons: Annotated[tuple[StoredTable, ...], Field(min_length=1)] | None = key(
        None, "the tables that a partner may have"
    )
    lexicon_weights: Weights | None = key(None, "a weight for each of lexicons; unset, uniform")
    senses: StoredTable | None = key(None, "a table of the senses that a word may have, by objects")
    sense_weights: Weights | None = key(None, "a weight for each of senses; unset, uniform")
    fits: Annotated[tuple[Chance, ...], Field(min_length=2)] = key(
        (0.01, 0.25, 0.5, 0.75, 0.99), "the values of a binned fit, rising"
    )
    bias: Annotated[Number, Field(ge=-1e3, le=1e3)] = key(0.0, "how strongly words lean to their objects")
    pooling: Literal["none", "partial", "complete"] = key("none", "none, partial or complete")
    population_sd: Annotated[Number, Field(ge=0, le=1e3)] = key(1.0, "sd of what all partners share")
    community_sd: Annotated[Number, Field(ge=0, le=1e3)] = key(1.0, "sd of what a community shares")
    partner_sd: Annotated[Number, Field(ge=0, le=1e3)] = key(1.0, "sd of what is one partner's own")

    agent: Literal["rsa", "reinforcement"] | Code = key("rsa", "rsa, reinforcement or code")
    recursion: Literal["per-lexicon", "marginal"] = key(
        "per-lexicon", "per-lexicon, or marginal to average over lexicons at the first level"
    )
    depth: Annotated[Count, Field(le=50)] = key(1, "the n of Sn and Ln")
    alpha: NonNegative = key(10.0, "the speaker's weight on informativity")
    cost_weight: NonNegative = key(1.0, "the speaker's weight on cost")
    weights: Literal["separate", "tradeoff"] = key("separate", "separate, or tradeoff as in CHAI")
    imagined_listener: Literal["pragmatic", "literal"] = key("pragmatic", "pragmatic (Ln) or literal (L0)")
    utility: Literal["log-mean", "mean-log"] | Code = key("log-mean", "log-mean, mean-log or code")
    listener: Literal["mean", "softmax"] | Code = key("mean", "mean, softmax or code")
    listener_alpha: NonNegative = key(1.0, "the softmax listener's sharpness")
    learn_from: Literal["response", "target", "utterance"] = key(
        "response", "what a listener learns from: response, target or utterance"
    )
    likelihood: Code | None = key(None, "code that replaces the built-in likelihood")
    rule_state: Code | None = key(None, "code that keeps a state for your own utility or listener")
    feedback: Flag = key(True, "whether players see the target and the response")
    epsilon: Chance = key(0.0, "the imagined partner's chance of guessing")
    lapse: Chance = key(0.0, "a player's own chance of choosing uniformly")
    discount: Chance = key(1.0, "what evidence is multiplied by after each trial")
    repair_above: NonNegative | None = key(None, "the entropy in bits above which a listener asks for more")
    most_repairs: Annotated[Count, Field(le=100)] = key(2, "how often a listener may ask in one trial")

    agents: Annotated[Count, Field(ge=2)] | tuple[Label, ...] = key(2, "a count, or names")
    communities: Count | tuple[Label | Annotated[tuple[Label, ...], Field(min_length=1)], ...] = key(
        1, "a count, or each agent's community or list of them"
    )
    topology: str = key("round-robin", "who meets whom")
    degree: Count = key(4, "neighbours of each agent")
    rewire: Chance = key(0.1, "the chance that a small world's edge is rewired")
    contact: Chance = key(0.1, "the chance that a pair spans two communities")
    contact_from: Count = key(1, "the first episode with contact between communities")
    turnover: Chance = key(0.0, "each agent's chance of being replaced before an episode")
    unknown_from: Count | None = key(None, "the first episode in which a stranger's community is hidden")
    episodes: Count | None = key(None, "unset, one full round-robin, or as long as the design")
    blocks: Count = key(6, "blocks in an episode")
    targets: Literal["first", "random", "ordered", "shuffled"] = key(
        "random", "a block's targets: first, random, ordered or shuffled"
    )
    swap_roles: Literal["never", "block", "trial"] = key("never", "never, block or trial")
    first_speaker: Literal["lower", "random"] | None = key(
        None, "lower or random; unset, lower only in the papers' games and in chains"
    )
    post_test: Flag = key(False, "describe every object to strangers at the end")

    measures: tuple[Name | Code, ...] = key((), f"more measures: {', '.join(MEASURES)} or code")
    record: tuple[Literal["probabilities", "beliefs"], ...] = key((), "also keep probabilities or beliefs")
    inference: Name = key("auto", f"auto, or one of {', '.join(ENGINES)}")
    tolerance: Annotated[Number, Field(gt=0)] = key(
        0.04, "the numerical error that a sampled engine may leave"
    )
    effort: Annotated[Count, Field(ge=2)] | None = key(
        None, "the engine's samples or steps; unset, as many as the tolerance needs"
    )
    runs: Annotated[Count, Field(le=2**31 - 2**20)] = key(1000, "dyads or networks to simulate")
    seed: Annotated[int, Field(strict=True, ge=0, lt=2**63)] = key(0, "seed of the random numbers")
    exact: Flag = key(False, "expected curves in place of sampled runs")
    code_folder: str | None = key(None, "where to look first for the modules that this file names")
    grid_mode: Literal["product", "rows"] = key("product", "product, or rows of equal length")

    edges: tuple[tuple[Label, Label] | tuple[Label, Label, Annotated[Number, Field(ge=0)]], ...] | None = key(
        None, "pairs of agents with any weights, or an edge list's file"
    )
    design: Annotated[tuple[DesignRow, ...], Field(min_length=1)] | None = key(None, "a design's file")
    parameters: dict[Name, Number | list[Any]] = key({}, "numbers or arrays for your own code")
    vary: dict[Name, Variation] = key({}, "parameters that differ between agents")
    kinds: dict[Title, dict[str, Any]] = key({}, "kinds of agent, each with the keys in which it differs")
    changes: dict[Title, dict[str, Any]] = key({}, "what changes from a given episode on")
    grid: dict[Name, tuple[Any, ...]] = key({}, "the values to sweep")
    _origin: Origin = Origin()

    @property
    def source_files(self) -> list[Path]:
        """The file, if any, that it was loaded from. Running it must not replace that."""
        return [self._origin.file] if self._origin.file else []

    def _repr_html_(self) -> str:
        """For notebooks: the keys that are not at their defaults."""
        rows = [
            "".join(
                f"<td style='text-align: left'>{html.escape(text)}</td>"
                for text in (name, shown(value), str(field.description))
            )
            for (name, value), field in zip(self, type(self).model_fields.values(), strict=True)
            if value != field.default
        ]
        return (
            "<table><tr><th>key</th><th>value</th><th>meaning</th></tr><tr>"
            + "</tr><tr>".join(rows)
            + "</tr></table>"
        )

    def numbers(self) -> dict[str, Any]:
        """The parameters that model functions receive."""
        shared = {name: getattr(self, name) for name in TRACED}
        if self.repair_above is not None:
            shared["repair_above"] = self.repair_above
        shared |= self.parameters
        return shared | {name: value for name, value in self.nested().items() if plain_key(name) in shared}

    def single_numbers(self) -> list[str]:
        """The names of those that are neither arrays nor a kind's or a change's."""
        nested = self.nested()
        return [
            name
            for name, value in self.numbers().items()
            if not isinstance(value, list) and name not in nested
        ]

    def nested(self) -> dict[str, Any]:
        """Every key of the kinds and the changes, by its dotted name."""
        return {
            f"{table}.{title}.{name}": value
            for table in NESTED
            for title, own in getattr(self, table).items()
            for name, value in own.items()
        }

    @property
    def prior_entry(self) -> PriorEntry | None:
        """What the registry says of the prior; None for a user's function."""
        return None if self.is_code("prior") else PRIORS[str(self.prior)]

    def is_real(self, name: str) -> bool:
        """Whether a key or parameter takes real numbers, so that 1 and 1.0 are one value."""
        own = name if name in self.parameters else plain_key(name)
        return own in (*TRACED, *self.parameters, "contact", "rewire", "turnover", "repair_above") or (
            own == "share" != name
        )

    def is_code(self, name: str) -> bool:
        return is_code(getattr(self, name))

    @property
    def has_code(self) -> bool:
        """Whether any piece of the theory is the user's own."""
        return any(self.is_code(name) for name in FUNCTION_KEYS)


def plain_key(name: str) -> str:
    """The last part of a kind's or a change's dotted name; any other name as it is."""
    parts = name.split(".", 2)
    return parts[2] if len(parts) == 3 and parts[0] in NESTED else name


def is_code(value: object) -> bool:
    return callable(value) or (isinstance(value, str) and ":" in value)
