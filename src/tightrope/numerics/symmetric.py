"""Vectors, and symmetric matrices stored as their lower triangle, row after row.

Every vector and row is padded to a multiple of eight numbers, so a row holds its 8 x 8 diagonal block
in full. A vector must be 0 in its padding. Storing one triangle halves the memory that a step reads, and
lets a matrix gain rows by appending. Routines take the `size` in use, which may be below the capacity.
"""

import math

import numpy as np

from tightrope.jit.kernels import inlined, kernel
from tightrope.jit.numba_internals.lanes import (
    WIDTH,
    absolute,
    add,
    load,
    multiply_add,
    splat,
    store,
    times,
    total,
)
from tightrope.jit.state import Floats


@inlined
def padded(size: int) -> int:
    return (size + WIDTH - 1) & -WIDTH


@inlined
def row_start(row: int) -> int:
    """Where a row starts, which is also the length of a matrix with that many rows."""
    return ((row | 7) + 1) * (row - ((row >> 3) << 2))


def vectors(*shape: int) -> Floats:
    """Zero vectors along the last axis, padded, and aligned to cache lines."""
    shape = (*shape[:-1], padded(shape[-1]))
    memory = np.zeros(math.prod(shape) + WIDTH)
    start = -(memory.ctypes.data // 8) % WIDTH
    return memory[start : start + math.prod(shape)].reshape(shape)


def matrices(*shape: int, diagonal: float = 0.0) -> Floats:
    """Multiples of the identity, whose size is the last of `shape`."""
    result = vectors(*shape[:-1], row_start(shape[-1]))
    if diagonal:
        result[..., [row_start(row) + row for row in range(shape[-1])]] = diagonal
    return result


@inlined
def entry(matrix: Floats, row: int, column: int) -> float:
    value: float = matrix[row_start(max(row, column)) + min(row, column)]
    return value


@inlined
def set_entry(matrix: Floats, row: int, column: int, value: float) -> None:
    """For `column <= row`."""
    matrix[row_start(row) + column] = value
    if column >= row & -WIDTH:
        matrix[row_start(column) + row] = value


@inlined
def copy(target: Floats, source: Floats) -> None:
    """Over the length of `source`; neither need be padded."""
    for i in range(len(source)):
        target[i] = source[i]


@inlined
def clear(vector: Floats, size: int) -> None:
    for j in range(0, size, WIDTH):
        store(vector, j, splat(0.0))


@inlined
def dot(left: Floats, right: Floats, size: int) -> float:
    sums = splat(0.0)
    for j in range(0, size, WIDTH):
        sums = multiply_add(load(left, j), load(right, j), sums)
    return total(sums)


@inlined
def set_scaled(target: Floats, factor: float, source: Floats, size: int) -> None:
    for j in range(0, size, WIDTH):
        store(target, j, times(splat(factor), load(source, j)))


@inlined
def add_scaled(target: Floats, factor: float, source: Floats, size: int) -> None:
    for j in range(0, size, WIDTH):
        store(target, j, multiply_add(splat(factor), load(source, j), load(target, j)))


@kernel
def form_weights(vector: Floats, weights: Floats, size: int) -> None:
    """Fill a matrix of weights with which `quadratic_form` is one long dot product."""
    at = 0
    for i in range(size):
        block, twice = i & -WIDTH, splat(2.0 * vector[i])
        for j in range(0, block, WIDTH):
            store(weights, at + j, times(twice, load(vector, j)))
        store(weights, at + block, times(splat(vector[i]), load(vector, block)))
        at += block + WIDTH


@inlined
def quadratic_form(matrix: Floats, weights: Floats, size: int) -> float:
    """v'Mv, given the `form_weights` of v. Two running sums keep the processor from waiting on one."""
    length = row_start(size)
    even = odd = splat(0.0)
    for j in range(0, length - WIDTH, 2 * WIDTH):
        even = multiply_add(load(matrix, j), load(weights, j), even)
        odd = multiply_add(load(matrix, j + WIDTH), load(weights, j + WIDTH), odd)
    if length & WIDTH:
        even = multiply_add(load(matrix, length - WIDTH), load(weights, length - WIDTH), even)
    return total(add(even, odd))


@kernel
def diagonal_bound(matrix: Floats, bound: Floats, scratch: Floats, size: int) -> None:
    """A diagonal matrix that is at least the positive definite M, by Gershgorin's theorem on its correlations."""
    clear(scratch, size)
    clear(bound, size)
    for i in range(size):
        scratch[i] = 1.0 / math.sqrt(max(matrix[row_start(i) + i], 1e-300))
    at = 0
    for i in range(size):
        block, factor = i & -WIDTH, splat(scratch[i])
        sums = times(absolute(load(matrix, at + block)), load(scratch, block))
        for j in range(0, block, WIDTH):
            entries = absolute(load(matrix, at + j))
            sums = multiply_add(entries, load(scratch, j), sums)
            store(bound, j, multiply_add(entries, factor, load(bound, j)))
        bound[i] = total(sums)
        at += block + WIDTH
    for i in range(size):
        bound[i] /= scratch[i]


@kernel
def rescale(matrix: Floats, factors: Floats, size: int) -> None:
    """Multiply each entry by the factors of its row and of its column."""
    at = 0
    for i in range(size):
        factor, end = splat(factors[i]), (i | 7) + 1
        for j in range(0, end, WIDTH):
            store(matrix, at + j, times(times(factor, load(factors, j)), load(matrix, at + j)))
        at += end


@kernel
def clear_row_and_column(matrix: Floats, index: int, size: int) -> None:
    for other in range(size):
        set_entry(matrix, max(index, other), min(index, other), 0.0)


@kernel
def multiply(matrix: Floats, vector: Floats, product: Floats, size: int) -> None:
    clear(product, size)
    at = 0
    for i in range(size):
        block, factor = i & -WIDTH, splat(vector[i])
        sums = times(load(matrix, at + block), load(vector, block))
        for j in range(0, block, WIDTH):
            entries = load(matrix, at + j)
            sums = multiply_add(entries, load(vector, j), sums)
            store(product, j, multiply_add(entries, factor, load(product, j)))
        product[i] = total(sums)
        at += block + WIDTH


@kernel
def add_outer(matrix: Floats, factor: float, vector: Floats, size: int) -> None:
    at = 0
    for i in range(size):
        scaled, end = splat(factor * vector[i]), (i | 7) + 1
        for j in range(0, end, WIDTH):
            store(matrix, at + j, multiply_add(scaled, load(vector, j), load(matrix, at + j)))
        at += end


@inlined
def add_outer_row(matrix: Floats, factor: float, vector: Floats, row: int) -> None:
    """One row of `add_outer`, for a vector that is mostly 0."""
    add_scaled(matrix[row_start(row) :], factor * vector[row], vector, row + 1)


@kernel
def invert(matrix: Floats, size: int, scratch: Floats) -> None:
    """Invert a positive definite matrix in place, by bordering. `scratch` is two vectors."""
    border, solved = scratch[0], scratch[1]
    clear(border, size)
    for i in range(size):
        start = row_start(i)
        copy(border, matrix[start : start + i])
        multiply(matrix, border, solved, i)
        # The floor only matters when rounding has eaten a pivot that is positive in exact arithmetic.
        pivot = 1.0 / max(matrix[start + i] - dot(border, solved, i), 1e-14 * matrix[start + i])
        add_outer(matrix, pivot, solved, i)
        for j in range(i):
            set_entry(matrix, i, j, -pivot * solved[j])
        matrix[start + i] = pivot
