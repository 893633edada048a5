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
from mixlap.linalg.native import at
from mixlap.operators.compiled import kernel

_LANDMARKS = 6
LEAF = 16
# Smaller parts do not repay landmarks of their own.
_OWN_LANDMARKS_FROM = 128
# Each side of a cut holds at least one node in so many, which bounds the depth.
_BALANCE = 16
_MOST_DEPTH = 400
_FAR = 2**31 - 1


def dissection_order(pattern: sparse.csr_array) -> IntArray:
    """For a symmetric pattern with 32-bit indices."""
    size, degrees = pattern.shape[0], np.diff(pattern.indptr)
    # A hub, such as an intercept, would bring all nodes close together, so it goes last.
    is_hub = degrees > np.sqrt(size) + 10 * degrees.mean()
    order = np.argsort(is_hub, kind="stable").astype(np.int32)
    levels, spare = np.empty((size, _LANDMARKS), np.int32), np.zeros((3, size), np.int32)
    tallies = np.empty(2 * size + 1, np.int32)
    waiting = np.full((_MOST_DEPTH, 4), _FAR)
    waiting[0, :2] = 0, size - is_hub.sum()
    _dissect(pattern.indptr, pattern.indices, order, levels, tallies, *spare, waiting)
    return order


@kernel
def _dissect(
    indptr: Any,
    indices: Any,
    order: Any,
    levels: Any,
    tallies: Any,
    distances: Any,
    queue: Any,
    spare: Any,
    waiting: Any,
) -> None:
    """A row of `waiting` is a range of `order`, and the sizes of the last two cuts that led to it."""
    depth, whole = 1, waiting[0, 1]
    while depth:
        depth -= 1
        first, last, recent, earlier = (
            waiting[depth, 0],
            waiting[depth, 1],
            waiting[depth, 2],
            waiting[depth, 3],
        )
        size = last - first
        if size <= LEAF:
            continue
        nodes = at(order, first)
        landmark, level, count, nearer = -1, 0, size, 0
        if size < whole:
            landmark, level, count, nearer = _best_cut(nodes, size, levels, tallies)
        # Cuts that stop shrinking show that all landmarks lie in one direction, as behind an obstacle.
        is_stale = landmark < 0 or (count > 0.8 * earlier and count * count > size)
        if is_stale and (size >= _OWN_LANDMARKS_FROM or size == whole):
            _survey(indptr, indices, nodes, size, levels, distances, queue, spare)
            landmark, level, count, nearer = _best_cut(nodes, size, levels, tallies)
            recent = _FAR
        if landmark < 0:
            continue
        below, above, on = 0, nearer, size - count
        for index in range(size):
            node = nodes[index]
            if levels[node, landmark] < level:
                spare[below] = node
                below += 1
            elif levels[node, landmark] > level:
                spare[above] = node
                above += 1
            else:
                spare[on] = node
                on += 1
        for index in range(size):
            nodes[index] = spare[index]
        for start, stop in ((first, first + nearer), (first + nearer, last - count)):
            waiting[depth, 0], waiting[depth, 1] = start, stop
            waiting[depth, 2], waiting[depth, 3] = count if count else _FAR, recent
            depth += 1


@kernel
def _best_cut(nodes: Any, size: int, levels: Any, tallies: Any) -> tuple[int, int, int, int]:
    """The landmark (or -1) and level that cut best, and how many nodes lie on and before that level."""
    best, least = (-1, 0, size, 0), np.inf
    tally = at(tallies, 0)
    for landmark in range(_LANDMARKS):
        own, low, high = at(levels, landmark), _FAR, 0
        for index in range(size):
            level = own[nodes[index] * _LANDMARKS]
            low, high = min(low, level), max(high, level)
        if high - low > 2 * size:
            continue
        for level in range(high - low + 1):
            tally[level] = 0
        for index in range(size):
            tally[own[nodes[index] * _LANDMARKS] - low] += 1
        nearer = 0
        for level in range(high - low + 1):
            count = np.int64(tally[level])
            farther = size - nearer - count
            if _BALANCE * min(nearer, farther) >= size and count + 0.5 < least * nearer * farther:
                best, least = (landmark, low + level, count, nearer), (count + 0.5) / (nearer * farther)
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
