"""People's reference games, and measures of language that serve people and agents alike."""

from rsa_jax.corpora.corpus import Corpus
from rsa_jax.corpora.entropy import EntropyTest, entropy_test
from rsa_jax.corpora.reading import read_corpus
from rsa_jax.corpora.reduction import most_reduced, reduction_rates
from rsa_jax.corpora.sharing import alignment, mean_alignment, overlap, overlap_with_previous
from rsa_jax.corpora.tagging import CLAUSES, PARTS_OF_SPEECH, tag
from rsa_jax.corpora.utterances import content_words, words

__all__ = [
    "CLAUSES",
    "PARTS_OF_SPEECH",
    "Corpus",
    "EntropyTest",
    "alignment",
    "content_words",
    "entropy_test",
    "mean_alignment",
    "most_reduced",
    "overlap",
    "overlap_with_previous",
    "read_corpus",
    "reduction_rates",
    "tag",
    "words",
]
