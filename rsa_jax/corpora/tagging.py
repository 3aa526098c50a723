"""Parts of speech and clauses in English utterances, by spaCy."""

from collections import Counter
from typing import Any

import pandas as pd

from rsa_jax.errors import InputError, RsaJaxError
from rsa_jax.tabular import require_columns

DEFAULT_MODEL = "en_core_web_sm"
# Penn Treebank tags, with the closed classes first.
PARTS_OF_SPEECH = {
    "determiners": ("DT", "WDT"),
    "pronouns": ("PRP", "PRP$", "WP", "WP$"),
    "prepositions": ("IN", "TO"),
    "adverbs": ("RB", "RBR", "RBS", "RP", "WRB"),
    "verbs": ("MD", "VB", "VBD", "VBG", "VBN", "VBP", "VBZ"),
    "adjectives": ("JJ", "JJR", "JJS"),
    "nouns": ("NN", "NNS", "NNP", "NNPS"),
}
# Dependency labels.
CLAUSES = {
    "adjectival_clause": ("acl", "relcl"),
    "subordinate_clause": ("csubj", "ccomp", "xcomp", "advcl"),
}


def tag(trials: pd.DataFrame, model: Any = DEFAULT_MODEL) -> pd.DataFrame:
    """The table with each utterance's count of every part of speech, and a 0 or 1 per kind of clause.

    `model` is an English spaCy pipeline, or the name of one.
    """
    require_columns(trials, ["utterance"])
    pipeline = load_pipeline(model)
    codes, distinct = pd.factorize(trials["utterance"])
    rows = [_count(document) for document in pipeline.pipe(distinct.tolist())]
    counts = pd.DataFrame(rows, columns=[*PARTS_OF_SPEECH, *CLAUSES], dtype="float64").reindex(codes)
    return trials.assign(**{name: counts[name].to_numpy() for name in counts})


def load_pipeline(model: Any) -> Any:
    """A pipeline that gives the labels counted here; any other would count zeros without a word."""
    pipeline = _load(model) if isinstance(model, str) else model
    if pipeline.lang != "en" or not {"tagger", "parser"} <= set(pipeline.pipe_names):
        raise InputError(
            f"tagging needs an English spaCy pipeline with a tagger and a parser, such as {DEFAULT_MODEL}"
        )
    return pipeline


def _load(name: str) -> Any:
    try:
        import spacy
    except ImportError:
        raise RsaJaxError("tagging needs spaCy; install rsa_jax with its `spacy` extra") from None
    try:
        return spacy.load(name, exclude=["ner", "lemmatizer"])
    except OSError:
        raise RsaJaxError(
            f"spaCy has no model {name!r}; get it with: python -m spacy download {name}"
        ) from None


def _count(document: Any) -> list[int]:
    tags = Counter(token.tag_ for token in document)
    dependencies = {token.dep_ for token in document}
    return [
        *(sum(tags[label] for label in labels) for labels in PARTS_OF_SPEECH.values()),
        *(int(not dependencies.isdisjoint(labels)) for labels in CLAUSES.values()),
    ]
