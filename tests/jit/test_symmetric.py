"""The packed routines, compiled, against NumPy."""

from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tightrope.jit.kernels import Entry
from tightrope.numerics import symmetric


class Work(NamedTuple):
    matrix: np.ndarray
    inverse: np.ndarray
    form: np.ndarray
    vector: np.ndarray
    product: np.ndarray
    sums: np.ndarray
    scratch: np.ndarray


@Entry
def everything(work, size):
    symmetric.add_outer(work.matrix, 0.5, work.vector, size)
    symmetric.multiply(work.matrix, work.vector, work.product, size)
    symmetric.add_scaled(work.product, 2.0, work.vector, size)
    symmetric.diagonal_bound(work.matrix, work.sums, work.scratch[0], size)
    symmetric.copy(work.inverse, work.matrix)
    symmetric.invert(work.inverse, size, work.scratch)
    symmetric.form_weights(work.vector, work.form, size)
    form = symmetric.quadratic_form(work.inverse, work.form, size)
    return symmetric.dot(work.vector, work.product, size), form


def unpacked(matrix, size):
    return np.array([[symmetric.entry(matrix, i, j) for j in range(size)] for i in range(size)])


@pytest.mark.parametrize("spare", [0, 11])
@pytest.mark.parametrize("size", [1, 2, 7, 8, 9, 15, 16, 17, 23, 24, 25, 64, 65])
def test_the_routines_match_numpy(size, spare):
    rng, room = np.random.default_rng(size), size + spare
    root, vector = rng.normal(size=(size, size)), rng.normal(size=size)
    dense = root @ root.T + np.eye(size)
    matrices = [symmetric.matrices(room, diagonal=1.0) for _ in range(2)] + [symmetric.matrices(room)]
    work = Work(*matrices, *symmetric.vectors(3, room), symmetric.vectors(2, room))
    work.vector[:size] = vector
    for i, j in zip(*np.tril_indices(size), strict=True):
        symmetric.set_entry(work.matrix, i, j, dense[i, j])

    dot, form = everything.bind(work, size)(size)

    dense += 0.5 * np.outer(vector, vector)
    product = dense @ vector + 2 * vector
    assert_allclose(unpacked(work.matrix, size), dense, atol=1e-12)
    assert_allclose(unpacked(work.inverse, size), np.linalg.inv(dense), atol=1e-11)
    assert_allclose(work.product[:size], product, atol=1e-10)
    roots = np.sqrt(dense.diagonal())
    assert_allclose(work.sums[:size], roots * (np.abs(dense) @ (1 / roots)))
    assert np.linalg.eigvalsh(np.diag(work.sums[:size]) - dense).min() > -1e-9
    assert (dot, form) == pytest.approx((vector @ product, vector @ np.linalg.solve(dense, vector)))
    assert not work.product[size:].any()
    assert_allclose(unpacked(work.inverse, room)[size:], np.eye(room)[size:])


@Entry
def rescale_and_clear(work, size):
    symmetric.add_outer(work.matrix, 1.0, work.vector, size)
    symmetric.set_scaled(work.product, -3.0, work.sums, size)
    symmetric.rescale(work.matrix, work.product, size)
    symmetric.clear_row_and_column(work.matrix, size // 2, size)
    symmetric.multiply(work.matrix, work.vector, work.sums, size)
    return size


@pytest.mark.parametrize("size", [1, 7, 8, 9, 17, 25])
def test_rescaling_and_clearing_match_numpy(size):
    vector, factors = np.random.default_rng(size).normal(size=(2, size))
    work = Work(*symmetric.matrices(3, size), *symmetric.vectors(3, size), symmetric.vectors(2, size))
    work.vector[:size], work.sums[:size] = vector, factors

    rescale_and_clear.bind(work, size)(size)

    dense = 9 * np.outer(vector * factors, vector * factors)
    dense[size // 2] = dense[:, size // 2] = 0
    assert_allclose(unpacked(work.matrix, size), dense)
    assert_allclose(work.sums[:size], dense @ vector, atol=1e-10)
