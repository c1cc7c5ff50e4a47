"""Compiled indexing and loops mean what they do in NumPy and Python."""

from copy import deepcopy
from itertools import product
from typing import NamedTuple

import numpy as np

from tightrope.jit.kernels import Entry
from tightrope.jit.state import records


class Item:
    weight: float
    count: int


class Arrays(NamedTuple):
    line: np.ndarray
    cube: np.ndarray
    narrow: np.ndarray
    flags: np.ndarray
    items: np.ndarray


def stir(arrays, i, j):
    line, cube, narrow, flags, items = arrays.line, arrays.cube, arrays.narrow, arrays.flags, arrays.items
    plane, row = cube[i], cube[j, -1]
    plane[j][i] += line[-1] + line[np.uint8(1)] * line[np.int32(j)] ** 2
    cube[1, i, j] = i
    narrow[j, i], flags[i] = cube[i, j, 3] + plane[:, 1][j], line[j] > 2
    items[i, j].count += plane.size + len(row) + plane.strides[0] + cube.strides[0] + cube.shape[1]
    items[j][0].weight = row[i] + row[1:][j] + flags[j]
    for k in range(i, j):
        line[k] += 1
    for k in range(j):
        line[k] *= 2
    for k in range(i, j, -1):
        line[k] -= 0.5
    return line[i]


def test_every_index_and_range_gives_what_python_does():
    cube = np.arange(24.0).reshape(2, 3, 4)
    plain = Arrays(
        np.arange(5.0), cube, np.zeros((2, 3), np.float32), np.zeros(2, bool), records(Item, (3, 2))
    )
    compiled = deepcopy(plain)
    call = Entry(stir).bind(compiled, 0, 0)
    for i, j in product(range(-2, 2), repeat=2):
        assert call(i, j) == stir(plain, i, j)
        assert [each.tolist() for each in compiled] == [each.tolist() for each in plain]
