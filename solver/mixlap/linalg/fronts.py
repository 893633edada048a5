"""Multifrontal kernels: factor, solves and the inverse's diagonal. Importing this module loads numba.

A supernode is a run J of `width` columns of the factor L with the same `rest` rows R below them. Its panel is
L[J + R, J], stored by columns. What it passes to its parent, or gets from it, lies at its slot in `stack`.
Each kernel does the range `nodes` of supernodes, and `tree` is a `structure.Tree`.
"""

from __future__ import annotations

from typing import Any

from mixlap.linalg.native import (
    LEFT,
    LOWER,
    PLAIN,
    RIGHT,
    TRANSPOSED,
    at,
    gemm,
    lauum,
    potrf,
    symm,
    syrk,
    trmm,
    trsm,
    trtri,
)
from mixlap.operators.compiled import kernel


@kernel
def factor(
    tree: Any,
    nodes: Any,
    stack: Any,
    slots: Any,
    matrix: Any,
    shift: Any,
    panels: Any,
    offsets: Any,
    diagonal: Any,
    positions: Any,
) -> bool:
    """Factor the CSR `matrix` plus diag(shift), and note L's `diagonal`. False where it is not definite."""
    order, places, starts, row_starts, rows, relative, children, siblings = tree
    indptr, indices, values = matrix
    place, position, neighbours = at(places, 0), at(positions, 0), at(indices, 0)
    for node in range(nodes[0], nodes[1]):
        first, width = starts[node], starts[node + 1] - starts[node]
        rest = row_starts[node + 1] - row_starts[node]
        height, panel, update = width + rest, at(panels, offsets[node]), at(stack, slots[node])
        for index in range(height * width):
            panel[index] = 0.0
        for column in range(rest):
            part = at(stack, slots[node] + column * (rest + 1))
            for index in range(rest - column):
                part[index] = 0.0
            position[rows[row_starts[node] + column]] = width + column
        for column in range(width):
            position[order[first + column]] = column
        for column in range(width):
            unknown = order[first + column]
            panel[column * (height + 1)] = shift[unknown]
            for entry in range(indptr[unknown], indptr[unknown + 1]):
                if place[neighbours[entry]] >= first + column:
                    panel[column * height + position[neighbours[entry]]] += values[entry]
        child = children[node]
        while child >= 0:
            count, targets = row_starts[child + 1] - row_starts[child], at(relative, row_starts[child])
            for column in range(count):
                source, target = at(stack, slots[child] + column * count), targets[column]
                into, start = (
                    (panel, target * height) if target < width else (update, (target - width) * rest - width)
                )
                for index in range(column, count):
                    into[start + targets[index]] += source[index]
            child = siblings[child]
        if potrf(LOWER, width, panel, height):
            return False
        for column in range(width):
            diagonal[order[first + column]] = panel[column * (height + 1)]
        if rest:
            below = at(panels, offsets[node] + width)
            trsm(RIGHT, LOWER, TRANSPOSED, PLAIN, rest, width, 1.0, panel, height, below, height)
            syrk(LOWER, PLAIN, rest, width, -1.0, below, height, 1.0, update, rest)
    return True


@kernel
def invert(
    tree: Any, nodes: Any, stack: Any, slots: Any, panels: Any, offsets: Any, diagonal: Any, spare: Any
) -> None:
    """The `diagonal` of Z = inv(L L'), by Takahashi's recurrence. It costs about two factorisations.

    With G = L[R, J] inv(L[J, J]), Z[R, J] = -Z[R, R] G and Z[J, J] = inv(L[J, J] L[J, J]') - G' Z[R, J].
    Each child's Z[R, R] is part of these three, so no more of Z is ever held.
    """
    order, _, starts, row_starts, _, relative, children, siblings = tree
    for node in range(nodes[1] - 1, nodes[0] - 1, -1):
        first, width = starts[node], starts[node + 1] - starts[node]
        rest = row_starts[node + 1] - row_starts[node]
        height, panel, known = width + rest, at(panels, offsets[node]), at(stack, slots[node])
        own, below, gain = at(spare, 0), at(spare, width), at(spare, height * width)
        for column in range(width):
            for index in range(width):
                own[column * height + index] = panel[column * height + index]
            for index in range(rest):
                gain[column * rest + index] = panel[column * height + width + index]
        trtri(LOWER, PLAIN, width, own, height)
        if rest:
            trmm(RIGHT, LOWER, PLAIN, PLAIN, rest, width, 1.0, own, height, gain, rest)
            symm(LEFT, LOWER, rest, width, -1.0, known, rest, gain, rest, 0.0, below, height)
        for column in range(width):
            total = 0.0
            for index in range(column, width):
                total += own[column * height + index] ** 2
            for index in range(rest):
                total -= gain[column * rest + index] * below[column * height + index]
            diagonal[order[first + column]] = total
        child = children[node]
        if child >= 0:
            lauum(LOWER, width, own, height)
            if rest:
                gemm(TRANSPOSED, PLAIN, width, width, rest, -1.0, gain, rest, below, height, 1.0, own, height)
        while child >= 0:
            count, sources = row_starts[child + 1] - row_starts[child], at(relative, row_starts[child])
            for column in range(count):
                target, source = at(stack, slots[child] + column * count), sources[column]
                part, start = (
                    (own, source * height) if source < width else (known, (source - width) * rest - width)
                )
                for index in range(column, count):
                    target[index] = part[start + sources[index]]
            child = siblings[child]


@kernel
def forward(
    tree: Any, nodes: Any, stack: Any, slots: Any, panels: Any, offsets: Any, block: Any, out: Any
) -> None:
    """out = inv(L) block[order]. A slot holds one row of the block for each row in R."""
    order, _, starts, row_starts, _, relative, children, siblings = tree
    lanes = block.shape[1]
    for node in range(nodes[0], nodes[1]):
        first, width = starts[node], starts[node + 1] - starts[node]
        rest = row_starts[node + 1] - row_starts[node]
        height, panel = width + rest, at(panels, offsets[node])
        own, update = at(out, first * lanes), at(stack, slots[node] * lanes)
        for column in range(width):
            source = at(block, order[first + column] * lanes)
            for lane in range(lanes):
                own[column * lanes + lane] = source[lane]
        for index in range(rest * lanes):
            update[index] = 0.0
        child = children[node]
        while child >= 0:
            source, targets = at(stack, slots[child] * lanes), at(relative, row_starts[child])
            for index in range(row_starts[child + 1] - row_starts[child]):
                into, start = (
                    (own, targets[index]) if targets[index] < width else (update, targets[index] - width)
                )
                for lane in range(lanes):
                    into[start * lanes + lane] += source[index * lanes + lane]
            child = siblings[child]
        below = at(panels, offsets[node] + width)
        # For one vector, BLAS would spend longer packing the panel than using it.
        if lanes == 1:
            for column in range(width):
                value = own[column] = own[column] / panel[column * (height + 1)]
                for index in range(column + 1, width):
                    own[index] -= value * panel[column * height + index]
                for index in range(rest):
                    update[index] -= value * below[column * height + index]
            continue
        trsm(RIGHT, LOWER, TRANSPOSED, PLAIN, lanes, width, 1.0, panel, height, own, lanes)
        if rest:
            gemm(PLAIN, TRANSPOSED, lanes, rest, width, -1.0, own, lanes, below, height, 1.0, update, lanes)


@kernel
def backward(tree: Any, nodes: Any, panels: Any, offsets: Any, block: Any, out: Any, spare: Any) -> None:
    """out[order] = inv(L') block."""
    order, _, starts, row_starts, rows, _, _, _ = tree
    lanes = block.shape[1]
    for node in range(nodes[1] - 1, nodes[0] - 1, -1):
        first, width = starts[node], starts[node + 1] - starts[node]
        rest = row_starts[node + 1] - row_starts[node]
        height, panel = width + rest, at(panels, offsets[node])
        own, known, given = at(spare, 0), at(spare, width * lanes), at(block, first * lanes)
        for index in range(width * lanes):
            own[index] = given[index]
        for index in range(rest):
            source = at(out, rows[row_starts[node] + index] * lanes)
            for lane in range(lanes):
                known[index * lanes + lane] = source[lane]
        if lanes == 1:
            for column in range(width - 1, -1, -1):
                total = own[column]
                for index in range(column + 1, height):
                    total -= panel[column * height + index] * own[index]
                own[column] = total / panel[column * (height + 1)]
        else:
            if rest:
                below = at(panels, offsets[node] + width)
                gemm(PLAIN, PLAIN, lanes, width, rest, -1.0, known, lanes, below, height, 1.0, own, lanes)
            trsm(RIGHT, LOWER, PLAIN, PLAIN, lanes, width, 1.0, panel, height, own, lanes)
        for column in range(width):
            target = at(out, order[first + column] * lanes)
            for lane in range(lanes):
                target[lane] = own[column * lanes + lane]


@kernel
def unpack(tree: Any, panels: Any, offsets: Any, indptr: Any, indices: Any, values: Any) -> None:
    """L's nonzero entries, by columns."""
    _, places, starts, row_starts, rows, _, _, _ = tree
    count = 0
    for node in range(len(starts) - 1):
        first, width = starts[node], starts[node + 1] - starts[node]
        height = width + row_starts[node + 1] - row_starts[node]
        for column in range(width):
            panel = at(panels, offsets[node] + column * height)
            for index in range(column, height):
                if panel[index]:
                    row = first + index if index < width else places[rows[row_starts[node] + index - width]]
                    indices[count], values[count] = row, panel[index]
                    count += 1
            indptr[first + column + 1] = count
