"""The model's equations for discrete priors, in float64 and in probabilities, one lexicon at a time."""

import functools
import itertools

import numpy as np
from scipy import integrate, special, stats


def normalised(values):
    return values / values.sum()


def softmax(values):
    return normalised(np.exp(values - values.max()))


class Oracle:
    """One agent. `e` is an experiment with counts for its objects and words, and all conjunctions."""

    def __init__(self, e):
        self.e, self.objects = e, range(e.objects)
        sizes = range(1, e.max_length + 1)
        self.utterances = [each for size in sizes for each in itertools.combinations(range(e.words), size)]
        self.names = [" ".join(f"w{word + 1}" for word in each) for each in self.utterances]
        self.costs = np.array([sum((e.word_costs or [1] * e.words)[w] for w in u) for u in self.utterances])
        self.object_prior = normalised(np.array(e.object_prior or [1.0] * e.objects))
        options = [list(self.word_options(word * e.objects // e.words)) for word in range(e.words)]
        lexicons = list(itertools.product(*options))
        self.lexicons = [np.array([fits for fits, _ in each]) for each in lexicons]
        self.prior = np.array([np.prod([chance for _, chance in each]) for each in lexicons])
        self.evidence, self.cache = {}, {}

    def word_options(self, lean):
        e = self.e
        if e.prior in ("categorical", "hierarchical"):
            chance = 1 / e.objects + e.bias
            for meant in self.objects:
                yield np.eye(e.objects)[meant], chance if meant == lean else (1 - chance) / (e.objects - 1)
            return
        free = 1 if e.objects == 2 else e.objects
        for bins in itertools.product(range(len(e.fits)), repeat=free):
            slopes = [(b - (len(e.fits) - 1) / 2) * (1 if o == lean else -1) for o, b in enumerate(bins)]
            fits = [e.fits[b] for b in bins]
            yield fits + [1 - fits[0]] * (free == 1), np.prod([1 / len(e.fits) + e.bias * s for s in slopes])

    def recursion(self, lexicon, context):
        e, shown = self.e, np.isin(self.objects, context)
        prior, uniform = normalised(self.object_prior * shown), normalised(1.0 * shown)
        fits = [lexicon[list(u)].prod(axis=0) * prior for u in self.utterances]
        literal = np.array([normalised(fit) if fit.any() else prior for fit in fits])
        listener = literal = e.epsilon * uniform + (1 - e.epsilon) * literal
        alpha = e.alpha * (1 - e.cost_weight if e.weights == "tradeoff" else 1)
        for _ in range(e.depth):
            speaker = np.ones_like(literal)
            for o in context:
                choice = softmax(alpha * np.log(listener[:, o]) - e.cost_weight * self.costs)
                speaker[:, o] = e.epsilon / len(choice) + (1 - e.epsilon) * choice
            listener = np.array([normalised(row * prior) for row in speaker])
        return literal if e.imagined_listener == "literal" else listener, speaker, listener

    def tables(self, context):
        """The imagined listener, Sn and Ln, each by lexicon, utterance and object."""
        if context not in self.cache:
            self.cache[context] = np.array(
                [self.recursion(each, context) for each in self.lexicons]
            ).swapaxes(0, 1)
        return self.cache[context]

    def slot(self, partner):
        return None if self.e.pooling == "complete" else partner

    def belief(self, partner):
        return normalised(self.prior * softmax(self.evidence.get(self.slot(partner), np.zeros(1))))

    def speak(self, partner, target, context):
        e, imagined, belief = self.e, self.tables(context)[0][:, :, target], self.belief(partner)
        informativity = np.log(belief @ imagined) if e.utility == "log-mean" else belief @ np.log(imagined)
        if e.weights == "tradeoff":
            return softmax(e.alpha * ((1 - e.cost_weight) * informativity - e.cost_weight * self.costs))
        return softmax(e.alpha * informativity - e.cost_weight * self.costs)

    def listen(self, partner, utterance, context):
        _, speaker, listener = self.tables(context)[:, :, utterance]
        if self.e.listener == "mean":
            return self.belief(partner) @ listener
        chances, shown = np.zeros(self.e.objects), list(context)
        scores = self.e.listener_alpha * self.belief(partner) @ np.log(speaker[:, shown])
        chances[shown] = softmax(scores + np.log(self.object_prior[shown]))
        return chances

    def observe(self, partner, spoke, context, target, utterance, response):
        imagined, speaker, _ = self.tables(context)[:, :, utterance]
        if spoke:
            chances = imagined[:, response] if self.e.feedback else np.ones(len(imagined))
        elif self.e.learn_from == "utterance":
            chances = speaker @ normalised(self.object_prior * np.isin(self.objects, context))
        else:
            chances = speaker[:, target if self.e.learn_from == "target" else response]
        self.evidence[self.slot(partner)] = self.evidence.get(self.slot(partner), 0) + np.log(chances)
        self.evidence = {who: self.e.discount * each for who, each in self.evidence.items()}


@functools.cache
def chance_of_leanings(agreeing, others):
    """That so many partners' word means the object that it leans to, and the others' does not."""

    def given(a):
        return special.poch(a, agreeing) * special.poch(1 - a, others) * stats.beta.pdf(a, 3, 2)

    return integrate.quad(given, 0, 1)[0] / special.factorial(agreeing + others)


class PoolingOracle(Oracle):
    """CHAI's partial pooling among two words and objects, by a sum over every partner's lexicon at once."""

    def belief(self, partner):
        partners, belief = list(dict.fromkeys([partner, *self.evidence])), np.zeros(len(self.lexicons))
        for choice in itertools.product(range(len(self.lexicons)), repeat=len(partners)):
            agreeing = sum(np.diag(self.lexicons[each]) for each in choice)
            prior = np.prod([chance_of_leanings(count, len(partners) - count) for count in agreeing])
            evidence = (
                self.evidence[who][own]
                for who, own in zip(partners, choice, strict=True)
                if who in self.evidence
            )
            belief[choice[0]] += prior * np.exp(sum(evidence))
        return normalised(belief)
