"""Grouping vectors: all at once, and by adding to groups that are there.

Each text is linked to its nearest neighbours. Texts from which a short random walk over those links reaches
the same places belong together, which follows a group's shape better than distance alone does.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import squareform
from scipy.special import bdtr, entr

from pepe_nb.curation.embedding import Vectors, unit

Numbers: TypeAlias = NDArray[Any]

SMALLEST = 3  # conversations in a group, unless the number of groups is given
SMALLEST_NEW = 5

_NEIGHBOURS, _STEPS, _WALKS = 20, 5, 256
_MOST_GROUPS = 200
_CHANCE = 0.001  # a topic that formed by chance would then look like a change in traffic


class _Cosines(NamedTuple):
    apart: float  # centres that are less alike are two topics
    same: float  # and those that are more alike are one


def _cosines(vectors: Vectors) -> _Cosines:
    """Texts on one subject share much of their meaning, and few of their words."""
    return _Cosines(0.22, 0.55) if sparse.issparse(vectors) else _Cosines(0.68, 0.85)


def group(vectors: Vectors, counts: Numbers, n: int | None = None) -> Numbers:
    """A group for each vector, numbered from 0.

    Args:
        vectors: Those of distinct texts.
        counts: How many conversations have each text.
        n: How many groups. By default, as many as describe a walk over the links most briefly, which is the
            map equation of Rosvall and Bergstrom (2008).
    """
    if len(counts) == 1:
        return np.zeros(1, int)
    links = _links(vectors)
    steps = sparse.diags_array(1 / links.sum(axis=1)) @ links
    reached = np.random.default_rng(0).standard_normal((len(counts), _WALKS))
    for _ in range(_STEPS):
        reached = steps @ reached
    cuts = _cuts(linkage(unit(reached), "ward"), n or _MOST_GROUPS)
    if n:
        return max(cuts[n], _by_distance(vectors, n), key=lambda groups: _total_fit(vectors, groups))
    best = min(cuts.values(), key=lambda groups: _description_length(links, groups))
    return _without_small(vectors, counts, _joined(vectors, _divided(vectors, counts, best)))


def _links(vectors: Vectors) -> Vectors:
    size = vectors.shape[0]
    wanted = min(_NEIGHBOURS, round(size**0.5), size - 1)
    nearest, weights = [], []
    for start in range(0, size, 500):
        alike = _products(vectors[start : start + 500], vectors)
        np.fill_diagonal(alike[:, start:], -1)
        nearest.append(np.argpartition(-alike, wanted - 1)[:, :wanted].copy())
        weights.append(np.take_along_axis(alike, nearest[-1], axis=1))
    strengths = np.maximum(np.concatenate(weights), 1e-3).astype(float)
    rows = np.repeat(np.arange(size), wanted)
    links = sparse.csr_array((strengths.ravel(), (rows, np.concatenate(nearest).ravel())), shape=(size, size))
    return (links + links.T + sparse.diags_array(strengths.max(axis=1))).tocoo()


def _cuts(tree: Numbers, most: int) -> dict[int, Numbers]:
    """The groups at each of the tree's last levels, by how many there are."""
    size = len(tree) + 1
    groups = np.arange(size)
    cuts = {size: groups.copy()} if size <= most else {}
    for step, (one, other) in enumerate(tree[:, :2]):
        groups[(groups == one) | (groups == other)] = size + step
        if (left := size - step - 1) <= most:
            cuts[left] = np.unique(groups, return_inverse=True)[1]
    return cuts


def _description_length(links: Vectors, groups: Numbers) -> float:
    """The map equation, without the term that is the same for every grouping."""
    flow, origins = links.data / links.data.sum(), groups[links.row]
    visits = np.bincount(origins, flow)
    exits = np.bincount(origins, flow * (origins != groups[links.col]))
    return float(2 * entr(exits).sum() - entr(exits.sum()) - entr(exits + visits).sum())


def _by_distance(vectors: Vectors, n: int) -> Numbers:
    """By distance alone, which is better where a topic has fewer wordings than a text has neighbours."""
    distances = squareform(_products(vectors, vectors), checks=False)
    return _cuts(linkage(np.maximum(1 - distances, 0), "average"), n)[n]


def _total_fit(vectors: Vectors, groups: Numbers) -> float:
    sums = _sums(vectors, groups)
    return float(np.sqrt((sums * sums).sum(axis=1)).sum())


def _divided(vectors: Vectors, counts: Numbers, groups: Numbers) -> Numbers:
    """Divide each group that has two unlike parts, which were linked for want of nearer neighbours."""
    groups, waiting = groups.copy(), list(range(groups.max() + 1))
    while waiting:
        if len(rows := np.flatnonzero(groups == (number := waiting.pop()))) < 2:
            continue
        halves = _by_distance(vectors[rows], 2)
        centres = unit(_sums(vectors[rows], halves))
        are_large = np.bincount(halves, counts[rows]).min() >= SMALLEST_NEW
        # The centre of a wording or two is far from everything, by its own quirks.
        apart = _cosines(vectors).apart * (1 - 0.3 / np.bincount(halves).min())
        if are_large and _products(centres, centres)[0, 1] < apart:
            groups[rows[halves == 1]] = groups.max() + 1
            waiting += [number, groups.max()]
    return groups


def _joined(vectors: Vectors, groups: Numbers) -> Numbers:
    """Join the groups that are nearly the same, as one request's variants may be."""
    while True:
        centres = unit(_sums(vectors, groups))
        alike = np.triu(_products(centres, centres), 1)
        if alike.max() < _cosines(vectors).same:
            return groups
        one, other = np.unravel_index(alike.argmax(), alike.shape)
        groups = np.unique(np.where(groups == other, one, groups), return_inverse=True)[1]


def _without_small(vectors: Vectors, counts: Numbers, groups: Numbers) -> Numbers:
    large = np.flatnonzero(np.bincount(groups, counts) >= SMALLEST)
    if not len(large):
        return np.zeros_like(groups)
    nearest = _products(vectors, unit(_sums(vectors, groups)[large])).argmax(axis=1)
    return np.where(np.isin(groups, large), np.searchsorted(large, groups), nearest)


class Placed(NamedTuple):
    topics: Numbers
    fits: Numbers  # the cosine of each vector and its topic's centre


class Centres:
    """The topics that some vectors founded. Any text belongs to the one whose centre is nearest.

    Attributes:
        usual_fit: The founders' median, each measured as if it were new.
    """

    def __init__(self, vectors: Vectors, topics: Numbers) -> None:
        self._vectors = vectors
        self._topics, groups = np.unique(topics, return_inverse=True)
        self._centres = unit(_sums(vectors, groups))
        self._fits = _fits_to_the_rest(vectors, groups)
        self.usual_fit = float(np.median(self._fits))

    def place(self, vectors: Vectors) -> Placed:
        alike = _products(vectors, self._centres)
        return Placed(self._topics[alike.argmax(axis=1)], alike.max(axis=1))

    def new_groups(self, vectors: Vectors, groups: Numbers, among: int) -> list[Numbers]:
        """Of these groups of poorly fitting texts, the rows of those that deserve a topic.

        Such a group fits its own centre far better than any topic's; or somewhat better, and fewer founders
        would have joined it than chance explains.

        Args:
            among: How many conversations the texts were taken from.
        """
        fits, centres, found = self.place(vectors).fits, self._centres, []
        inner, founders = _fits_to_the_rest(vectors, groups), len(self._fits)
        for number in np.argsort(-np.bincount(groups), kind="stable"):
            rows = np.flatnonzero((groups == number) & (inner > fits))
            if len(rows) < SMALLEST_NEW:
                continue
            centre = unit(_sums(vectors[rows], np.zeros(len(rows), int)))
            drawn = np.count_nonzero(_products(self._vectors, centre)[:, 0] > self._fits)
            is_new = bdtr(drawn, drawn + len(rows), founders / (founders + among)) < _CHANCE
            gain, own = np.median(inner[rows] - fits[rows]), np.median(inner[rows])
            is_apart = gain >= own / 2 and own >= self.usual_fit / 2 and drawn <= len(rows) / 5
            is_distinct = _products(centres, centre).max() < _cosines(vectors).same
            if is_distinct and (is_apart or (is_new and gain >= own / 8)):
                found.append(rows)
                fits = np.maximum(fits, _products(vectors, centre)[:, 0])
                centres = (sparse.vstack if sparse.issparse(centre) else np.vstack)([centres, centre])
        return found


def _fits_to_the_rest(vectors: Vectors, groups: Numbers) -> Numbers:
    """The cosine of each vector and the sum of the others in its group."""
    sums = _sums(vectors, groups)
    with_all = _products(vectors, sums)[np.arange(len(groups)), groups]
    squares = (sums * sums).sum(axis=1)[groups] - 2 * with_all + 1
    fits: Numbers = np.where(squares > 0.1, (with_all - 1) / np.sqrt(np.maximum(squares, 0.1)), 0)
    return fits


def _sums(vectors: Vectors, groups: Numbers) -> Vectors:
    return sparse.csr_array((np.ones(len(groups), np.float32), (groups, np.arange(len(groups))))) @ vectors


def _products(one: Vectors, other: Vectors) -> Numbers:
    products = one @ other.T
    return np.asarray(products.toarray() if sparse.issparse(products) else products)
