"""A nested-dissection order from a graph alone. Importing this module loads numba.

The nodes at one distance from a landmark separate those nearer from those farther. So the distances from a
few far-apart landmarks serve as coordinates, in which a mesh is cut again and again without another look at
its edges. On a five-point grid these cuts are diagonal, which fills less than cutting along the axes.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from mixlap.arrays import IntArray
from mixlap.executor import free_threads, thread_map
from mixlap.linalg.native import at
from mixlap.operators.compiled import kernel

_LANDMARKS = 6
LEAF = 16
# Smaller parts do not repay landmarks of their own.
_OWN_LANDMARKS_FROM = 128
# Each side of a cut holds at least one node in so many, which bounds the depth.
_BALANCE = 16
_MOST_DEPTH = 400
_THREADS_FROM_NODES = 20_000
_FAR, _UNSURVEYED = 2**31 - 1, -1


def dissection_order(pattern: sparse.csr_array) -> IntArray:
    """For a symmetric pattern with 32-bit indices."""
    size, degrees = pattern.shape[0], np.diff(pattern.indptr)
    # A hub, such as an intercept, would bring all nodes close together, so it goes last.
    is_hub = degrees > np.sqrt(size) + 10 * degrees.mean()
    order = np.argsort(is_hub, kind="stable").astype(np.int32)
    # Parts share no edge, so threads can work side by side in these.
    levels, spare = np.empty((size, _LANDMARKS), np.int32), np.zeros((4, size), np.int32)
    arrays = pattern.indptr, pattern.indices, order, levels, *spare

    def cut(part: IntArray, cuts: int) -> IntArray:
        waiting = np.tile(part, (_MOST_DEPTH, 1))
        tallies = np.empty(_LANDMARKS * (2 * (part[1] - part[0]) + 1), np.int32)
        return waiting[: _dissect(*arrays, tallies, waiting, cuts)]

    parts = [np.array([0, size - is_hub.sum(), _FAR, _UNSURVEYED])]
    for _ in range((free_threads() - 1).bit_length() + 1 if size >= _THREADS_FROM_NODES else 0):
        parts = [half for halves in thread_map(lambda part: cut(part, 1), parts) for half in halves]
    thread_map(lambda part: cut(part, size), parts)
    return order


@kernel
def _dissect(
    indptr: Any,
    indices: Any,
    order: Any,
    levels: Any,
    distances: Any,
    nearest: Any,
    queues: Any,
    spare: Any,
    tallies: Any,
    waiting: Any,
    cuts: int,
) -> int:
    """Make up to so many cuts in the first row of `waiting`, and count the rows that are then left.

    A row is a range of `order`, and the sizes of the last two cuts that led to it.
    """
    depth, bounds = 1, np.empty((2, _LANDMARKS), np.int64)
    while depth and cuts:
        depth -= 1
        first, last = waiting[depth, 0], waiting[depth, 1]
        recent, earlier, size = waiting[depth, 2], waiting[depth, 3], last - first
        if size <= LEAF:
            continue
        nodes, moved = at(order, first), at(spare, first)
        landmark, level, count, nearer = -1, 0, size, 0
        if earlier != _UNSURVEYED:
            landmark, level, count, nearer = _best_cut(
                nodes, size, at(levels, 0), at(tallies, 0), at(bounds, 0)
            )
        # Cuts that stop shrinking show that all landmarks lie in one direction, as behind an obstacle.
        is_stale = landmark < 0 or (count > 0.8 * earlier and count * count > size)
        if is_stale and (size >= _OWN_LANDMARKS_FROM or earlier == _UNSURVEYED):
            _survey(indptr, indices, nodes, size, levels, distances, at(queues, first), nearest)
            landmark, level, count, nearer = _best_cut(
                nodes, size, at(levels, 0), at(tallies, 0), at(bounds, 0)
            )
            recent = _FAR
        if landmark < 0:
            continue
        below, above, on, own = 0, nearer, size - count, at(levels, landmark)
        for index in range(size):
            node = nodes[index]
            is_below, is_above = own[node * _LANDMARKS] < level, own[node * _LANDMARKS] > level
            # Arithmetic, since a branch here is hard to predict.
            moved[on + is_below * (below - on) + is_above * (above - on)] = node
            below, above, on = below + is_below, above + is_above, on + 1 - is_below - is_above
        for index in range(size):
            nodes[index] = moved[index]
        for start, stop in ((first, first + nearer), (first + nearer, last - count)):
            waiting[depth, 0], waiting[depth, 1] = start, stop
            waiting[depth, 2], waiting[depth, 3] = count if count else _FAR, recent
            depth += 1
        cuts -= 1
    return depth


@kernel
def _best_cut(nodes: Any, size: int, levels: Any, tallies: Any, bounds: Any) -> tuple[int, int, int, int]:
    """The landmark (or -1) and level that cut best, and how many nodes lie on and before that level.

    `bounds` is room for each landmark's least and greatest level. Levels past twice the size count as one.
    """
    for landmark in range(_LANDMARKS):
        bounds[landmark], bounds[_LANDMARKS + landmark] = _FAR, 0
    for index in range(size):
        row = nodes[index] * _LANDMARKS
        for landmark in range(_LANDMARKS):
            bounds[landmark] = min(bounds[landmark], levels[row + landmark])
            bounds[_LANDMARKS + landmark] = max(bounds[_LANDMARKS + landmark], levels[row + landmark])
    top = 0
    for landmark in range(_LANDMARKS):
        top = min(max(top, bounds[_LANDMARKS + landmark] - bounds[landmark]), 2 * size)
    for index in range((top + 1) * _LANDMARKS):
        tallies[index] = 0
    for index in range(size):
        row = nodes[index] * _LANDMARKS
        for landmark in range(_LANDMARKS):
            tallies[min(levels[row + landmark] - bounds[landmark], top) * _LANDMARKS + landmark] += 1
    best, least = (-1, 0, size, 0), np.inf
    for landmark in range(_LANDMARKS):
        nearer = 0
        for level in range(top):
            count = int(tallies[level * _LANDMARKS + landmark])
            farther = size - nearer - count
            if _BALANCE * min(nearer, farther) >= size and count + 0.5 < least * nearer * farther:
                best = landmark, bounds[landmark] + level, count, nearer
                least = (count + 0.5) / (nearer * farther)
            nearer += count
    return best


@kernel
def _survey(
    indptr: Any, indices: Any, nodes: Any, size: int, levels: Any, distances: Any, queue: Any, nearest: Any
) -> None:
    """Fill in the nodes' `levels`. Each landmark is the node farthest from those before it.

    Connected pieces get ranges of levels with a gap between them. A negative distance marks a node to visit.
    """
    distance, neighbours = at(distances, 0), at(indices, 0)
    for index in range(size):
        distance[nodes[index]] = -1
    base = 0
    for index in range(size):
        source, reach = nodes[index], 0
        if distance[source] >= 0:
            continue
        # The first search only finds the piece, and an end of it.
        for landmark in range(-1, _LANDMARKS):
            queue[0], distance[source] = source, 0
            done, found, farthest, fewest = 0, 1, -1, 0
            while done < found:
                node = queue[done]
                done += 1
                own, degree = distance[node], indptr[node + 1] - indptr[node]
                for position in range(indptr[node], indptr[node + 1]):
                    if distance[neighbours[position]] < 0:
                        distance[neighbours[position]] = own + 1
                        queue[found] = neighbours[position]
                        found += 1
                levels[node, max(landmark, 0)], reach = base + own, max(reach, own)
                nearest[node] = own if landmark <= 0 else min(own, nearest[node])
                # Among equals, a corner has the fewest neighbours.
                if nearest[node] > farthest or (nearest[node] == farthest and degree < fewest):
                    source, farthest, fewest = node, nearest[node], degree
            if landmark < _LANDMARKS - 1:
                for position in range(found):
                    distance[queue[position]] = -1
        base += reach + 2
