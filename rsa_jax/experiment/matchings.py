"""Ways to pair agents at random. Each row of an array is one episode of one run."""

import numpy as np
from jaxtyping import Bool, Float, Int

from rsa_jax.experiment.host_random import Streams

#: The partner of an agent who sits out.
NO_ONE = -1
Partners = Int[np.ndarray, "row agent"]
Present = Bool[np.ndarray, "row agent"]


def at_random(present: Present, streams: Streams) -> Partners:
    return by_community(np.zeros(present.shape, int), present, np.zeros(len(present)), streams)


def by_community(
    membership: Int[np.ndarray, "row agent"],
    present: Present,
    contact: Float[np.ndarray, " row"],
    streams: Streams,
) -> Partners:
    """Pairs of which a share `contact` spans two communities, on average and as far as the sizes allow.

    Pairs across communities are added until they pass that share, and the last is kept by randomised
    rounding. The other agents pair within their communities, and any left over sit out.
    """
    (rows, agents), communities = present.shape, int(membership.max()) + 1
    row, group = np.arange(rows)[:, None], np.where(present, membership, communities)
    # Each community's members stand in a queue, in random order, and the absent stand last.
    queue = np.argsort(group + streams.at(0).uniforms(agents), axis=1)
    groups = (row * (communities + 1) + group).ravel()
    free = np.bincount(groups, minlength=rows * (communities + 1)).reshape(rows, -1)
    starts, partners = np.cumsum(free, axis=1) - free, np.full(present.shape, NO_ONE)
    free[:, -1] = 0

    def excess(crossed: int, own: np.ndarray, free: np.ndarray) -> np.ndarray:
        return crossed - contact[own] * (crossed + (free // 2).sum(axis=1))

    open_rows = np.flatnonzero(contact > 0)
    for crossed in range(agents // 2):
        before = excess(crossed, open_rows, free[open_rows])
        goes_on = (before <= 0) & (np.count_nonzero(free[open_rows], axis=1) > 1)
        open_rows, before = open_rows[goes_on], before[goes_on]
        if not len(open_rows):
            break
        left, uniforms = free[open_rows], Streams(streams.states[open_rows]).at(1, crossed).uniforms(3)
        one = _in_proportion(left, uniforms[:, 0])
        other = _in_proportion(left * ~one, uniforms[:, 1])
        left = left - one - other
        after = excess(crossed + 1, open_rows, left)
        is_kept = (after <= 0) | (uniforms[:, 2] * (after - before) < -before)
        open_rows, left = open_rows[is_kept], left[is_kept]
        free[open_rows] = left
        first, second = (queue[open_rows, (starts[open_rows] + left)[each[is_kept]]] for each in (one, other))
        partners[open_rows, first], partners[open_rows, second] = second, first

    group = group[row, queue]
    rank = np.arange(agents) - starts[row, group]
    own, place = np.nonzero((rank | 1 < free[row, group]) & (contact[:, None] < 1))
    partners[own, queue[own, place]] = queue[own, place + 1 - 2 * (rank[own, place] % 2)]
    return partners


def _in_proportion(
    counts: Int[np.ndarray, "row option"], uniforms: np.ndarray
) -> Bool[np.ndarray, "row option"]:
    """Marks one option of each row."""
    ends = np.cumsum(counts, axis=1)
    point = uniforms[:, None] * ends[:, -1:]
    return (ends - counts <= point) & (point < ends)


def along_edges(edges: Int[np.ndarray, "row edge 2"], present: Present, streams: Streams) -> Partners:
    """Take the edges in random order, each if both its agents are still free.

    An edge that comes before all that it touches is sure to be taken, so all of those are taken at once.
    """
    ends, is_open = _open_edges(edges, present)
    times, partners = streams.uniforms(edges.shape[1])[is_open], np.full(present.size, NO_ONE)
    while len(times):
        _join(partners, ends[:, _comes_first(ends, times, present.size)], present.shape[1])
        remains = (partners[ends] == NO_ONE).all(axis=0)
        ends, times = ends[:, remains], times[remains]
    return partners.reshape(present.shape)


def along_weighted_edges(
    edges: Int[np.ndarray, "edge 2"], weights: Float[np.ndarray, " edge"], present: Present, streams: Streams
) -> Partners:
    """Each edge is taken with a chance in exact proportion to its weight.

    Every edge waits an exponential time at its weight's rate. It comes before all that it touches with the
    chance weight / rivalry, where rivalry is the weight of those edges and its own. Keeping it with a chance
    in proportion to that rivalry then leaves the weight alone.
    """
    edges, weights = edges[weights > 0], weights[weights > 0]
    ends, is_open = _open_edges(edges[None], present)
    row, edge = np.nonzero(is_open)
    times = -np.log(streams.at(0).uniforms(len(edges))[is_open]) / weights[edge]
    rivalry = np.bincount(ends.ravel(), np.tile(weights[edge], 2))[ends].sum(axis=0) - weights[edge]
    greatest, partners = np.zeros(len(present)), np.full(present.size, NO_ONE)
    np.maximum.at(greatest, row, rivalry)
    is_kept = streams.at(1).uniforms(len(edges))[is_open] * greatest[row] < rivalry
    _join(partners, ends[:, is_kept & _comes_first(ends, times, present.size)], present.shape[1])
    return partners.reshape(present.shape)


def _open_edges(edges: np.ndarray, present: Present) -> tuple[Int[np.ndarray, "2 edge"], np.ndarray]:
    """All the rows as one graph: the ends of the edges whose agents are present, and which those are."""
    ends = np.moveaxis(edges, -1, 0) + present.shape[1] * np.arange(len(present))[:, None]
    is_open = present.ravel()[ends].all(axis=0)
    return ends[:, is_open], is_open


def _comes_first(ends: np.ndarray, times: np.ndarray, agents: int) -> Bool[np.ndarray, " edge"]:
    earliest = np.full(agents, np.inf)
    np.minimum.at(earliest, ends.ravel(), np.tile(times, 2))
    return (earliest[ends] == times).all(axis=0)


def _join(partners: np.ndarray, ends: np.ndarray, agents: int) -> None:
    partners[ends] = ends[::-1] % agents
