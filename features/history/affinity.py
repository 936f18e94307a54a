"""How close two ids are that may never have met: whether those who clicked what this user did also clicked this ad.

Each id of either side remembers its latest partners, which are the ids that it has had a positive row with. A path
leads from a user, through one of their ads and another user of that ad, to the row's ad. It counts for less the more
partners those two have had:

    paths(user, ad) = Σ 1 / √(partners(other ad) · partners(other user))

The two sides are alike, so it does not matter which is the user.
"""

from typing import NamedTuple

import numba
import numpy as np

from ..encoding.hashing import MISSING
from .log import Log
from .rule import MOST_KEYS

PARTNERS = 16  # that each id remembers
NOBODY = -1


class Side(NamedTuple):
    """The ids of one input that have had a positive row."""

    hashes: np.ndarray  # (ids,) uint64, sorted
    partners: np.ndarray  # (ids, PARTNERS) int32 places in the other side; a ring, which starts full of NOBODY
    counts: np.ndarray  # (ids,) int32: how many partners each has had

    def places_of(self, hashes: np.ndarray) -> np.ndarray:
        """Give the place of each hash among the ids, or NOBODY."""
        return _places(self.hashes, np.ascontiguousarray(hashes))


class Graph(NamedTuple):
    first: Side
    second: Side

    def affinities(self, first_hashes: np.ndarray, second_hashes: np.ndarray) -> np.ndarray:
        """Give (rows, 2): each row's paths for each remembered partner of its first id, and of its second.

        They are NaN unless both ids have a partner.
        """
        return _affinities(*self, self.first.places_of(first_hashes), self.second.places_of(second_hashes))


def replay_affinity(
    log: Log, first_hashes: np.ndarray, second_hashes: np.ndarray, most_keys: int = MOST_KEYS
) -> tuple[np.ndarray, Graph]:
    """Give each row's affinities as of the last update before it, and the graph as of the newest row.

    Past `most_keys` on a side, a sample of its ids is kept, by hash. The others have no partners, in training too.
    """
    is_positive = log.labels > 0
    graph = Graph(_empty_side(first_hashes[is_positive], most_keys), _empty_side(second_hashes[is_positive], most_keys))
    firsts = graph.first.places_of(first_hashes)
    seconds = graph.second.places_of(second_hashes)
    return _replay(graph.first, graph.second, firsts, seconds, is_positive, log.order, log.known), graph


def _empty_side(hashes: np.ndarray, most_keys: int) -> Side:
    kept = np.unique(hashes[hashes != MISSING])[:most_keys]
    return Side(kept, np.full((len(kept), PARTNERS), NOBODY, np.int32), np.zeros(len(kept), np.int32))


@numba.njit(cache=True, nogil=True)
def _places(hashes: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    places = np.full(len(wanted), NOBODY, np.int32)
    for row in range(len(wanted)):
        place = np.searchsorted(hashes, wanted[row])
        if place < len(hashes) and hashes[place] == wanted[row]:
            places[row] = place
    return places


@numba.njit(cache=True, nogil=True)
def _replay(
    first: Side,
    second: Side,
    firsts: np.ndarray,
    seconds: np.ndarray,
    is_positive: np.ndarray,
    order: np.ndarray,
    known: np.ndarray,
) -> np.ndarray:
    by_row = np.empty((len(order), 2), np.float32)
    learnt = 0  # how many of the oldest rows the graph holds
    for position in range(len(order) + 1):
        is_final = position == len(order)
        while learnt < (len(order) if is_final else known[position]):
            row = int(order[learnt])
            if is_positive[row]:
                _connect(first, second, firsts[row], seconds[row])
            learnt += 1
        if not is_final:
            row = int(order[position])
            by_row[row, 0], by_row[row, 1] = _affinity(first, second, firsts[row], seconds[row])
    return by_row


@numba.njit(cache=True, nogil=True)
def _affinities(first: Side, second: Side, firsts: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    by_row = np.empty((len(firsts), 2), np.float32)
    for row in range(len(firsts)):
        by_row[row, 0], by_row[row, 1] = _affinity(first, second, firsts[row], seconds[row])
    return by_row


@numba.njit(cache=True, inline="always")
def _connect(first: Side, second: Side, user: int, ad: int) -> None:
    if NOBODY in (user, ad) or _remembers(first.partners, user, ad):
        return
    first.partners[user, first.counts[user] % PARTNERS] = ad
    first.counts[user] += 1
    second.partners[ad, second.counts[ad] % PARTNERS] = user
    second.counts[ad] += 1


@numba.njit(cache=True, inline="always")
def _affinity(first: Side, second: Side, user: int, ad: int) -> tuple[float, float]:
    if NOBODY in (user, ad) or first.counts[user] == 0 or second.counts[ad] == 0:
        return np.nan, np.nan
    ads = min(first.counts[user], PARTNERS)
    users = min(second.counts[ad], PARTNERS)
    paths = 0.0
    for user_place in range(users):
        other_user = second.partners[ad, user_place]
        if other_user == user:
            continue
        for ad_place in range(ads):
            other_ad = first.partners[user, ad_place]
            if other_ad != ad and _remembers(first.partners, other_user, other_ad):
                paths += 1 / np.sqrt(float(second.counts[other_ad]) * first.counts[other_user])
    return paths / ads, paths / users


@numba.njit(cache=True, inline="always")
def _remembers(partners: np.ndarray, place: int, partner: int) -> bool:
    matches = 0
    for slot in range(PARTNERS):  # with no early exit, this is one vector comparison
        matches += partners[place, slot] == partner
    return matches > 0
