"""Kernels that find the pattern of a sparse Cholesky factor. Importing this module loads numba.

They take a symmetric pattern as it is stored. `order[k]` is the unknown that is eliminated k-th, and `places`
is its inverse. Columns and supernodes are numbered by elimination, and a parent of -1 marks a root.
"""

from __future__ import annotations

from typing import Any

from mixlap.linalg.dissection import LEAF
from mixlap.linalg.native import at
from mixlap.operators.compiled import kernel

# A supernode may store this many zeros to take in a column, or this share of its entries in all.
_FREE_ZEROS, _ZERO_SHARE = 48, 0.08


@kernel
def is_symmetric(indptr: Any, indices: Any, cursors: Any) -> bool:
    """False also where the rows are not sorted. `cursors` is a copy of `indptr`."""
    for row in range(len(indptr) - 1):
        for position in range(indptr[row], indptr[row + 1]):
            column = indices[position]
            if cursors[column] == indptr[column + 1] or indices[cursors[column]] != row:
                return False
            cursors[column] += 1
    return True


@kernel
def elimination_tree(
    indptr: Any, indices: Any, order: Any, places: Any, parents: Any, shortcuts: Any
) -> None:
    """Liu's algorithm. The last two arrays start as -1."""
    place, neighbours, shortcut = at(places, 0), at(indices, 0), at(shortcuts, 0)
    for row in range(len(order)):
        for position in range(indptr[order[row]], indptr[order[row] + 1]):
            column = place[neighbours[position]]
            while 0 <= column < row:
                following = shortcut[column]
                shortcut[column] = row
                if following < 0:
                    parents[column] = row
                column = following


@kernel
def postorder(parents: Any, sizes: Any, heaviest: Any, ends: Any, numbers: Any) -> None:
    """New `numbers` that make each subtree a range, with the largest child last, and the subtrees' `sizes`.

    `sizes` starts as 1 and `heaviest` as -1. All but `parents` have a last place for the roots' parent.
    """
    for node in range(len(parents)):
        parent = parents[node]
        sizes[parent] += sizes[node]
        if heaviest[parent] < 0 or sizes[node] >= sizes[heaviest[parent]]:
            heaviest[parent] = node
    numbers[-1] = len(parents)
    ends[-1] = len(parents) - sizes[heaviest[-1]]
    for node in range(len(parents) - 1, -1, -1):
        parent = parents[node]
        if heaviest[parent] == node:
            numbers[node] = numbers[parent] - 1
        else:
            numbers[node] = ends[parent] - 1
            ends[parent] -= sizes[node]
        ends[node] = numbers[node] - sizes[heaviest[node]]


@kernel
def column_counts(
    indptr: Any, indices: Any, order: Any, places: Any, parents: Any, sizes: Any, counts: Any, spare: Any
) -> None:
    """Add the entries in each column of the factor to `counts`, by Gilbert, Ng and Peyton's method.

    A row of the factor is a subtree. It adds 1 at each leaf, and takes 1 from where consecutive leaves meet
    and from above its root, so that sums over subtrees count it once. `spare` is three rows of -1.
    """
    size, place, neighbours = len(order), at(places, 0), at(indices, 0)
    last_seen, last_leaf, merged = at(spare, 0), at(spare, size), at(spare, 2 * size)
    for column in range(size):
        first, parent = column - sizes[column] + 1, parents[column]
        counts[column] += first == column
        for position in range(indptr[order[column]], indptr[order[column] + 1]):
            row = place[neighbours[position]]
            if row <= column:
                continue
            if last_seen[row] < first:
                counts[column] += 1
                node = meeting = last_leaf[row]
                if node >= 0:
                    while merged[meeting] >= 0:
                        meeting = merged[meeting]
                    while node != meeting:
                        following = merged[node]
                        merged[node] = meeting
                        node = following
                    counts[meeting] -= 1
                last_leaf[row] = column
            last_seen[row] = column
        if parent >= 0:
            counts[parent] += counts[column] - 1
            merged[column] = parent


@kernel
def mark_supernodes(parents: Any, sizes: Any, counts: Any, is_last: Any) -> None:
    """Small subtrees become one supernode each, and a parent joins its last child if few zeros come of it."""
    width, zeros = 0, 0
    for column in range(len(parents)):
        parent = parents[column]
        width += 1
        if parent >= 0 and sizes[parent] <= LEAF:
            continue
        added = width * (counts[parent] + 1 - counts[column])
        if parent == column + 1 and (
            added == 0
            or zeros + added <= max(_FREE_ZEROS, _ZERO_SHARE * width * (counts[parent] + width / 2))
        ):
            zeros += added
        else:
            is_last[column], width, zeros = True, 0, 0


@kernel
def fill_rows(
    indptr: Any,
    indices: Any,
    order: Any,
    owners: Any,
    starts: Any,
    parents: Any,
    row_starts: Any,
    cursors: Any,
    rows: Any,
    relative: Any,
) -> None:
    """The unknowns below each supernode, in order, and where each lies in the parent's front.

    `owners` gives each unknown's supernode, and `cursors` is a copy of `row_starts`.
    """
    owner, neighbours = at(owners, 0), at(indices, 0)
    for row in range(len(order)):
        unknown = order[row]
        home = owner[unknown]
        for position in range(indptr[unknown], indptr[unknown + 1]):
            node = owner[neighbours[position]]
            while node < home and (cursors[node] == row_starts[node] or rows[cursors[node] - 1] != unknown):
                parent = parents[node]
                if parent == home:
                    relative[cursors[node]] = row - starts[home]
                else:
                    listed = cursors[parent] - row_starts[parent]
                    listed -= listed > 0 and rows[cursors[parent] - 1] == unknown
                    relative[cursors[node]] = starts[parent + 1] - starts[parent] + listed
                rows[cursors[node]] = unknown
                cursors[node] += 1
                node = parent


@kernel
def divide(parents: Any, work: Any, most: float, heavy_children: Any, waves: Any, is_last: Any) -> None:
    """Cut the supernodes into ranges, each of which needs only ranges of earlier `waves`.

    Wave 0 has whole subtrees of up to `most` work, which is summed over subtrees in place.
    """
    gathered = 0.0
    for node in range(len(parents)):
        if parents[node] >= 0:
            work[parents[node]] += work[node]
            heavy_children[parents[node]] += work[node] > most
    for node in range(len(parents)):
        parent = parents[node]
        if work[node] > most:
            waves[node] = max(waves[node], 1)
            is_last[node] = parent != node + 1 or heavy_children[parent] > 1
            if parent >= 0:
                waves[parent] = max(waves[parent], waves[node] + is_last[node])
        elif parent < 0 or work[parent] > most:
            gathered += work[node]
            if gathered > most / 4 or node + 1 == len(parents) or work[node + 1] > most:
                is_last[node], gathered = True, 0.0


@kernel
def stack_slots(parents: Any, sizes: Any, is_last: Any, sides: Any, taken: Any, slots: Any) -> int:
    """Where each supernode leaves `sizes` numbers for its parent, and the room for all.

    Each range has two stacks, for even and odd depths, so that a result never overwrites its inputs.
    `sides` and `taken` start as 0.
    """
    for node in range(len(parents) - 1, -1, -1):
        if parents[node] >= 0:
            sides[node] = 1 - sides[parents[node]]
    first, room = 0, 0
    for last in range(len(parents)):
        if not is_last[last]:
            continue
        for side in range(2):
            top = room
            for node in range(first, last + 1):
                if sides[node] != side:
                    top -= taken[node]
                    continue
                slots[node] = top
                top += sizes[node]
                room = max(room, top)
                if 0 <= parents[node] <= last:
                    taken[parents[node]] += sizes[node]
        first = last + 1
    return room
