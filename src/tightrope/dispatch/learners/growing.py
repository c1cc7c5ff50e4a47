"""Grows the forest's trees again and again, a few nodes with each observation, so that no call stalls.

A node draws a few random splits, and keeps the one that most reduces the squared error of all the actions together.
Work is counted in visits to a row, never in time, so a run can be repeated exactly.
"""

import math
from typing import NamedTuple

import numpy as np

from tightrope.dispatch.features.embeddings import SKETCH
from tightrope.dispatch.learners.forest import (
    COUNT,
    DEEPEST,
    LEAN,
    RETIRED,
    Forest,
    goes_left,
    leaf_of,
    move_leaf,
)
from tightrope.jit.kernels import inlined, kernel
from tightrope.jit.numba_internals.lanes import (
    WIDTH,
    add,
    between,
    gather,
    load,
    multiply_add,
    over,
    splat,
    store,
    times,
)
from tightrope.jit.state import Floats, Ints
from tightrope.numerics.random import scramble

_CANDIDATES = WIDTH
"""They are tried side by side, in one vector."""
_SMALLEST_SPLIT, _WORTH_TWO_DRAWS, _SAMPLE = 8, 64, 1024
"""In rows of a node."""
_WORK, _LATER_WORK = 70, 40
"""For each tree and observation: while the ring fills, and from then on."""
_PATIENCE, _IDLE_WORK = 1024, 12.0
"""After so many observations, a forest that is of no use gets less and less work: what it could still find is small."""
_WORK_OF_A_NODE = 60
_REGROWTH = 8
"""A tree is not grown again before one part in so many of the rows is new."""


class Workspace(NamedTuple):
    sums: Floats
    means: Floats
    counts: Floats
    """By action, in the node."""
    present: Ints
    """The actions that the node has."""
    columns: Ints
    lows: Floats
    highs: Floats
    """By candidate."""
    left_errors: Floats
    left_counts: Floats
    """(action, candidate), in the sample."""
    sampled: Floats
    """(2, action): the sample's errors and counts."""
    gains: Floats


def new_workspace(actions: int) -> Workspace:
    sums, means, counts = np.zeros((3, actions))
    lows, highs, gains = np.zeros((3, _CANDIDATES))
    errors, left_counts = np.zeros((2, actions, _CANDIDATES))
    present, columns = np.zeros(actions, np.int64), np.zeros(_CANDIDATES, np.int64)
    return Workspace(
        sums, means, counts, present, columns, lows, highs, errors, left_counts, np.zeros((2, actions)), gains
    )


@kernel
def tend(forest: Forest, space: Workspace, trees: int, is_of_use: bool) -> None:
    """Do one observation's share of keeping so many trees fresh."""
    growth = forest.growth[0]
    work = float(_WORK if growth.seen <= forest.most_rows else _LATER_WORK)
    growth.credit += trees * (
        work if is_of_use else min(work, max(_WORK * _PATIENCE / growth.seen, _IDLE_WORK))
    )
    while growth.credit > 0.0:
        if growth.branches:
            growth.credit -= _grow_branch(forest, space)
            if not growth.branches:
                growth.credit -= _finish_tree(forest)
        elif (growth.seen - growth.seen_at_start) * trees * _REGROWTH >= growth.filled:
            growth.credit -= _start_tree(forest, trees)
        else:
            growth.credit = 0.0


@kernel
def _start_tree(forest: Forest, trees: int) -> float:
    growth, rows, count = forest.growth[0], len(forest.rewards), 0
    growth.slot = (growth.slot + 1) % (trees + 1)
    for slot in range(len(forest.is_grown)):
        forest.is_grown[slot] &= slot != growth.slot and slot <= trees
    # The oldest rows are left out, since new ones will overwrite them while the tree grows.
    for age in range(min(growth.filled, rows - rows // 8)):
        at = growth.next_row - 1 - age + (growth.filled if age >= growth.next_row else 0)
        forest.order[count] = at
        count += forest.actions[at] != RETIRED
    root = forest.branches[0]
    root.node, root.start, root.stop, root.depth, root.most_leaves = 0, 0, count, 0, forest.leaves.shape[1]
    growth.branches, growth.nodes, growth.leaves, growth.seen_at_start = min(count, 1), 1, 0, growth.seen
    return 1.0 + count


@kernel
def _finish_tree(forest: Forest) -> float:
    """Let it learn from the rows that came while it grew."""
    growth = forest.growth[0]
    missed = min(growth.seen - growth.seen_at_start, growth.filled)
    for age in range(missed):
        at = growth.next_row - 1 - age + (growth.filled if age >= growth.next_row else 0)
        if forest.actions[at] != RETIRED:
            leaf = leaf_of(forest, growth.slot, forest.cells[at])
            move_leaf(forest, growth.slot, leaf, forest.actions[at], forest.rewards[at])
    forest.is_grown[growth.slot] = True
    return 20.0 * missed


@kernel
def _grow_branch(forest: Forest, space: Workspace) -> float:
    """Split the latest branch, or make it a leaf. Returns the work that it took."""
    growth = forest.growth[0]
    growth.branches -= 1
    branch = forest.branches[growth.branches]
    start, stop, depth, most_leaves = branch.start, branch.stop, branch.depth, branch.most_leaves
    node, actions = forest.nodes[growth.slot, branch.node], len(space.sums)
    varies = _set_values(forest, space, start, stop, depth)
    work, middle = _WORK_OF_A_NODE + stop - start + actions, start
    if varies and stop - start >= _SMALLEST_SPLIT and most_leaves > 1 and depth + 1 < DEEPEST:
        stride = max((stop - start) // _SAMPLE, 1)
        most = 0.0
        for _ in range(2 if stop - start >= _WORTH_TWO_DRAWS else 1):
            _draw_candidates(forest, space, start, stop)
            best = _best_candidate(forest, space, start, stop, stride)
            work += _WORK_OF_A_NODE + 3 * (stop - start) // stride
            if best >= 0 and space.gains[best] > most * (1.0 + 1e-9):
                node.index, node.low, node.high = space.columns[best], space.lows[best], space.highs[best]
                most = space.gains[best]
        if most > 0.0:
            work += stop - start
            middle = _partition(forest, start, stop, node.index, node.low, node.high)
    if start < middle < stop:
        node.left, growth.nodes = growth.nodes, growth.nodes + 2
        left_leaves = min(max(most_leaves * (middle - start) // (stop - start), 1), most_leaves - 1)
        _push(forest, node.left + 1, middle, stop, depth + 1, most_leaves - left_leaves)
        _push(forest, node.left, start, middle, depth + 1, left_leaves)
        return work
    node.left, node.index = 0, growth.leaves
    leaf = forest.leaves[growth.slot, growth.leaves]
    for action in range(actions):
        for kind in range(2):
            leaf[kind, action] = forest.ancestors[depth + 1, kind, action]
        leaf[COUNT, action] = space.counts[action]
    growth.leaves += 1
    if growth.branches:
        forest.branches[growth.branches - 1].most_leaves += most_leaves - 1
    return work + actions


@inlined
def _push(forest: Forest, node: int, start: int, stop: int, depth: int, most_leaves: int) -> None:
    branch = forest.branches[forest.growth[0].branches]
    branch.node, branch.start, branch.stop, branch.depth, branch.most_leaves = (
        node,
        start,
        stop,
        depth,
        most_leaves,
    )
    forest.growth[0].branches += 1


@kernel
def _set_values(forest: Forest, space: Workspace, start: int, stop: int, depth: int) -> bool:
    """Each action's means in the node, leaning on its parent's. Returns whether the node's rewards differ."""
    sums, counts, order, actions, rewards = (
        space.sums,
        space.counts,
        forest.order,
        forest.actions,
        forest.rewards,
    )
    for each in range(len(sums)):
        sums[each] = counts[each] = 0.0
    total, first, varies = 0.0, rewards[order[start]], False
    for position in range(start, stop):
        at = np.uint64(order[position])
        action, reward = np.uint64(actions[at]), rewards[at]
        sums[action] += reward
        counts[action] += 1.0
        total += reward
        varies |= reward != first
    for kind in range(2):
        parent, values = forest.ancestors[depth, kind], forest.ancestors[depth + 1, kind]
        lean = LEAN[kind] if depth else 1.0
        for each in range(0 if depth else len(sums)):
            parent[each] = total / (stop - start)
        for each in range(len(sums)):
            values[each] = (sums[each] + lean * parent[each]) / (counts[each] + lean)
    return varies


@inlined
def _draw_candidates(forest: Forest, space: Workspace, start: int, stop: int) -> None:
    """A vector counts as one column, so that it cannot crowd out the others."""
    growth, plain = forest.growth[0], forest.numbers + forest.categories
    sources = plain + (len(forest.row) - plain) // SKETCH
    for candidate in range(_CANDIDATES):
        growth.draws += 1
        bits = scramble(forest.seed, -1 - growth.draws)
        column = (bits & 0xFFFF) * sources >> 16
        if column >= plain:
            column = plain + (column - plain) * SKETCH + (bits >> 48) % SKETCH
        first = forest.cells[forest.order[start + (((bits >> 16) & 0xFFFF) * (stop - start) >> 16)], column]
        second = forest.cells[forest.order[start + (((bits >> 32) & 0xFFFF) * (stop - start) >> 16)], column]
        low, high = -math.inf, 0.5 * first + 0.5 * second
        if forest.numbers <= column < plain:
            low = high = first
        elif math.isnan(high):
            high = math.inf  # This sets the empty cells apart.
        space.columns[candidate], space.lows[candidate], space.highs[candidate] = column, low, high


@kernel
def _best_candidate(forest: Forest, space: Workspace, start: int, stop: int, stride: int) -> int:
    """On every so many rows of the node. Returns -1 if none gains anything."""
    errors, counts, gains, means, sampled = (
        space.left_errors,
        space.left_counts,
        space.gains,
        space.means,
        space.sampled,
    )
    order, actions, rewards, cells, columns = (
        forest.order,
        forest.actions,
        forest.rewards,
        forest.cells,
        space.columns,
    )
    present, squares, lows, highs = 0, 0.0, load(space.lows, 0), load(space.highs, 0)
    for each in range(len(means)):
        if space.counts[each]:
            space.present[present], present = each, present + 1
            means[each] = space.sums[each] / space.counts[each]
            sampled[0, each] = sampled[1, each] = 0.0
            store(errors[each], 0, splat(0.0))
            store(counts[each], 0, splat(0.0))
    for position in range(start, stop, stride):
        at = np.uint64(order[position])
        action = np.uint64(actions[at])
        error, is_left = rewards[at] - means[action], between(gather(cells[at], columns), lows, highs)
        sampled[0, action] += error
        sampled[1, action] += 1.0
        squares += error * error
        store(errors[action], 0, multiply_add(is_left, splat(error), load(errors[action], 0)))
        store(counts[action], 0, add(is_left, load(counts[action], 0)))
    store(gains, 0, splat(0.0))
    for each in space.present[:present]:
        count = sampled[1, each]
        mean = sampled[0, each] / max(count, 1.0)
        left = load(counts[each], 0)
        excess, right = (
            multiply_add(left, splat(-mean), load(errors[each], 0)),
            multiply_add(left, splat(-1.0), splat(count + 1.0)),
        )
        weight = over(splat(count + 2.0), times(add(left, splat(1.0)), right))
        store(gains, 0, multiply_add(times(excess, excess), weight, load(gains, 0)))
    # Gains that differ only by rounding are a tie, so that the rewards' unit does not change the tree.
    best, most = -1, 0.0
    for candidate in range(_CANDIDATES):
        if gains[candidate] > most + 1e-9 * squares + 1e-20 * means[space.present[0]] ** 2:
            best, most = candidate, gains[candidate]
    return best


@inlined
def _partition(forest: Forest, start: int, stop: int, column: int, low: float, high: float) -> int:
    order, cells, middle = forest.order, forest.cells, np.uint64(start)
    for position in range(start, stop):
        at = order[np.uint64(position)]
        order[np.uint64(position)], order[middle] = order[middle], at
        middle += np.uint64(goes_left(cells[np.uint64(at), np.uint64(column)], low, high))
    return int(np.int64(middle))
