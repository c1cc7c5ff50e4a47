"""Randomised trees that all actions share. Each leaf has every action's mean reward, smoothed in two degrees.

New rewards move the leaves at once. The splits come from `growing`, which rebuilds one tree at a time from a ring of
the latest observations. A state of all zeros is an empty forest, whatever its sizes.
"""

from typing import Annotated, Any, NamedTuple

import numpy as np

from tightrope.dispatch.core.job import Job
from tightrope.dispatch.features.embeddings import SKETCH
from tightrope.jit.kernels import inlined, kernel
from tightrope.jit.state import Flags, Floats, Ints, Kept, Records, column, records
from tightrope.persistence.parts import require, stored

FINE, COARSE, COUNT = 0, 1, 2
LEAN = (2.0, 32.0)
"""For a fine and a coarse value: how many observations its parent's counts for."""
TREES, SCOUTS = 16, 3
"""Only the scouts are tended while the forest is of no use."""
FEWEST_ROWS, MOST_ROWS = 256, 16384
DEEPEST = 40
RETIRED = -1
_ROWS_PER_LEAF = 8
_MOST_LEAF_CELLS, _MOST_RING_CELLS = 2**18, 2**21
"""With many actions a tree has fewer leaves, and with many columns the ring has fewer rows."""


class Room(NamedTuple):
    rows: int = FEWEST_ROWS
    trees: int = SCOUTS


class Node:
    """A row goes left if its cell is from `low` to `high`, which an empty one never is."""

    left: int
    """The right child follows the left. 0 marks a leaf."""
    index: int
    """Of the column, or of the leaf."""
    low: float
    high: float


class Branch:
    """A node that is still to be split or made a leaf. Its rows are `order[start:stop]`."""

    node: int
    start: int
    stop: int
    depth: int
    most_leaves: int


class Growth:
    seen: int
    filled: int
    next_row: int
    """Of the ring."""
    slot: int
    """The tree that is being grown."""
    seen_at_start: int
    branches: int
    nodes: int
    leaves: int
    draws: int
    credit: float
    """The work that it may still do."""


def _check(forest: "Forest") -> None:
    if not len(forest.growth):
        return
    growth, (slots, nodes), rows = forest.growth[0], forest.nodes.shape, len(forest.rewards)
    left, index = column(forest.nodes, "left"), column(forest.nodes, "index")
    limit = np.where(left == 0, forest.leaves.shape[1], len(forest.row))
    require(((left == 0) | (left > np.arange(nodes)) & (left < nodes - 1)).all(), "trees")
    require(((index >= 0) & (index < limit)).all(), "trees")
    require(
        ((forest.actions >= RETIRED) & (forest.actions < forest.leaves.shape[3])).all(), "forest's actions"
    )
    require(0 <= growth.next_row <= growth.filled <= rows and 0 <= growth.slot < slots, "forest's ring")
    require(growth.filled <= growth.seen and 0 <= growth.seen_at_start <= growth.seen, "forest's ring")
    require(((forest.order >= 0) & (forest.order < rows)).all() and 0 <= growth.branches <= DEEPEST, "growth")
    waiting = [forest.branches[position] for position in range(growth.branches)]
    for position, each in enumerate(waiting):
        require(0 <= each.start < each.stop <= rows and position <= each.depth < DEEPEST, "growth")
        require(0 <= each.node < growth.nodes <= nodes and 1 <= each.most_leaves <= nodes, "growth")
    to_come = sum(each.most_leaves for each in waiting)
    require(0 <= growth.leaves <= forest.leaves.shape[1] - to_come, "growth")
    require(growth.nodes + 2 * (to_come - len(waiting)) <= nodes, "growth")


@stored("forest", check=_check, not_finite=("cells", "nodes.low", "nodes.high"))
class Forest(NamedTuple):
    growth: Annotated[Records[Growth], Kept()]
    """One record, or none if there is no forest."""
    nodes: Annotated[Records[Node], Kept()]
    """(slot, node). There is one slot more than there are trees."""
    leaves: Annotated[Floats, Kept("slot", "leaf", "kind", "action")]
    is_grown: Annotated[Flags, Kept()]
    cells: Annotated[Floats, Kept()]
    actions: Annotated[Ints, Kept()]
    rewards: Annotated[Floats, Kept()]
    """Those three are the ring."""
    order: Annotated[Ints, Kept()]
    branches: Annotated[Records[Branch], Kept()]
    ancestors: Annotated[Floats, Kept("depth", "kind", "action")]
    """The values of the nodes above the latest branch."""
    row: Floats
    """The numbers, the categories' codes, and each vector's sketch."""
    numbers: int
    categories: int
    reached: Ints
    """By slot: the leaf of `row`."""
    means: Floats
    """(kind, action): over the leaves that were reached."""
    most_rows: int
    seed: int


def new_forest(job: Job, room: Room | None, memory: float, seed: int) -> Forest:
    """Without `room` it has no arrays, and is never used."""
    actions, width = job.account_of.shape[1], job.numbers + job.categories + SKETCH * (len(job.vectors) - 1)
    most_rows = int(max(min(MOST_ROWS, _MOST_RING_CELLS // max(width, 1), 2.0 * memory), FEWEST_ROWS))
    rows, slots = (room.rows, room.trees + 1) if room else (0, 0)
    leaves = min(rows // _ROWS_PER_LEAF, _MOST_LEAF_CELLS // (3 * actions))
    return Forest(
        growth=records(Growth, int(bool(room))),
        nodes=records(Node, (slots, 2 * leaves)),
        leaves=np.zeros((slots, leaves, 3, actions)),
        is_grown=np.zeros(slots, np.bool_),
        cells=np.zeros((rows, width)),
        actions=np.zeros(rows, np.int64),
        rewards=np.zeros(rows),
        order=np.zeros(rows, np.int64),
        branches=records(Branch, (DEEPEST + 1) * bool(room)),
        ancestors=np.zeros(((DEEPEST + 1) * bool(room), 2, actions)),
        row=np.zeros(width),
        numbers=job.numbers,
        categories=job.categories,
        reached=np.zeros(slots, np.int64),
        means=np.zeros((3, actions)),
        most_rows=most_rows,
        seed=seed,
    )


@inlined
def goes_left(cell: float, low: float, high: float) -> bool:
    return (low <= cell) & (cell <= high)


@inlined
def leaf_of(forest: Forest, slot: int, row: Floats) -> int:
    nodes: Any = forest.nodes[slot]
    node = nodes[0]
    while node.left:
        node = nodes[np.uint64(node.left + 1 - goes_left(row[np.uint64(node.index)], node.low, node.high))]
    return int(node.index)


@kernel
def find_leaves(forest: Forest) -> int:
    """Returns the number of trees. All go down a level together, so that the processor waits for none of them."""
    nodes: Any = forest.nodes
    reached, row, trees, descending = forest.reached, forest.row, 0, True
    for slot in range(len(reached)):
        reached[slot] = 0
    while descending:
        descending = False
        for slot in range(len(reached)):
            if forest.is_grown[slot]:
                node = nodes[slot, np.uint64(reached[slot])]
                is_inner = node.left != 0
                cell = row[np.uint64(node.index * is_inner)]
                reached[slot] += (
                    node.left + 1 - goes_left(cell, node.low, node.high) - reached[slot]
                ) * is_inner
                descending |= is_inner
    for slot in range(len(reached)):
        if forest.is_grown[slot]:
            reached[slot] = nodes[slot, np.uint64(reached[slot])].index
            trees += 1
    return trees


@kernel
def average_leaves(forest: Forest, trees: int) -> None:
    means = forest.means
    for kind in range(3):
        for action in range(means.shape[1]):
            means[kind, action] = 0.0
    for slot in range(len(forest.is_grown)):
        values = forest.leaves[slot, forest.reached[slot]]
        for kind in range(3 if forest.is_grown[slot] else 0):
            for action in range(means.shape[1]):
                means[kind, action] += values[kind, action] * (1.0 / trees)


@inlined
def move_leaf(forest: Forest, slot: int, leaf: int, action: int, reward: float) -> None:
    values = forest.leaves[slot, leaf]
    values[COUNT, action] += 1.0
    for kind in range(2):
        values[kind, action] += (reward - values[kind, action]) / (values[COUNT, action] + LEAN[kind])


@kernel
def learn(forest: Forest, action: int, reward: float) -> tuple[float, float]:
    """From `row`. Returns the fine and the coarse prediction from before; NaN if there was no tree."""
    trees, fine, coarse = find_leaves(forest), 0.0, 0.0
    for slot in range(len(forest.is_grown)):
        if forest.is_grown[slot]:
            fine += forest.leaves[slot, forest.reached[slot], FINE, action]
            coarse += forest.leaves[slot, forest.reached[slot], COARSE, action]
            move_leaf(forest, slot, forest.reached[slot], action, reward)
    growth = forest.growth[0]
    at = growth.next_row % len(forest.rewards)
    for i in range(len(forest.row)):
        forest.cells[at, i] = forest.row[i]
    forest.actions[at], forest.rewards[at] = action, reward
    growth.seen, growth.next_row, growth.filled = growth.seen + 1, at + 1, max(growth.filled, at + 1)
    return (fine / trees, coarse / trees) if trees else (np.nan, np.nan)


@inlined
def forget(forest: Forest) -> None:
    growth = forest.growth[0]
    growth.seen = growth.seen_at_start = growth.filled = growth.next_row = growth.branches = 0
    for slot in range(len(forest.is_grown)):
        forest.is_grown[slot] = False


def move_actions(forest: Forest, moved: Ints) -> None:
    """After its history was carried over to other actions. `moved` has each old one's new position, then RETIRED."""
    if len(forest.growth):
        forest.actions[:] = moved[forest.actions]
        new = np.setdiff1d(np.arange(forest.means.shape[1]), moved)
        if len(new) or len(moved) != forest.means.shape[1] + 1:
            forest.growth[0].branches = 0  # The tree that was growing has counted other actions.
        forest.leaves[:, :, :COUNT, new] = forest.rewards.sum() / max(forest.growth[0].filled, 1)
