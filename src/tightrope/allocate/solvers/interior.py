"""A round with a separable quadratic cost and affine limits, by Mehrotra's interior-point method.

A general solver costs more to call than this takes to finish, and would keep Python in the loop. The
problem is rescaled so that every unknown lies between 0 and 1. Each account gets two more unknowns, the
room that it leaves and its breach, which is heavily penalised: so there is always a solution, and in a
round that cannot meet its limits it is the cheapest of those that break them least. A simplex is one
more equation, which cannot be broken.
"""

import math
from typing import NamedTuple

import numpy as np

from tightrope.allocate.core.functions import AffineLimits, SeparableCost, add_prices, usage_at
from tightrope.allocate.core.operations import project
from tightrope.allocate.core.quadratic import clamp
from tightrope.allocate.domains.building import sets_of
from tightrope.allocate.solvers.base import solve_round
from tightrope.allocate.step.model import Model
from tightrope.allocate.step.policy import Round
from tightrope.jit.kernels import inlined, kernel
from tightrope.jit.state import Floats
from tightrope.problem import Simplex

MOST_ACCOUNTS = 1_000
"""The method factors a dense matrix with a line and a column per account or simplex."""

_PENALTY = 1e6
_HARD_PENALTY = 1e9
_SLACK_RANGE = 3.0
_LEAST_BREACH = 1e-9
_TOLERANCE = 1e-14
_CORRECTOR_ITERATIONS = 40
_MOST_ITERATIONS = 120

# The lines of `Solver.unknowns`. DOWN and UP are the distances to 0 and to 1, each with its dual.
_LINEAR, _QUADRATIC, _DOWN, _UP, _DOWN_DUAL, _UP_DUAL = range(6)
_MOVE, _DOWN_DUAL_MOVE, _UP_DUAL_MOVE, _DOWN_TARGET, _UP_TARGET, _SLOPE, _SCALING, _SCRATCH = range(6, 14)


class Solver(NamedTuple):
    equations: AffineLimits
    unknowns: Floats
    duals: Floats
    dual_moves: Floats
    factor: Floats
    simplices: int
    """Their equations come first. They share no variable, so their part of the factor is diagonal."""


def _simplex_spans(model: Model) -> list[range]:
    _, spans = sets_of(model.problem).get(Simplex, ([], np.zeros((0, 2), np.int64)))
    return [range(first, last) for first, last in spans if last - first > 1]


def equation_count(model: Model) -> int:
    return model.account_count + len(_simplex_spans(model))


def new_solver(model: Model) -> Solver:
    limits, accounts, spans = model.functions.limits, model.account_count, _simplex_spans(model)
    slacks = np.arange(model.variable_count, model.variable_count + 2 * accounts, dtype=np.uint64)
    variables = np.insert(limits.variables, np.repeat(limits.starts[1:].astype(int), 2), slacks)
    variables = np.r_[np.array([i for span in spans for i in span], np.uint64), variables]
    starts = np.cumsum([0, *map(len, spans), *(np.diff(limits.starts.astype(int)) + 2)]).astype(np.uint64)
    count = accounts + len(spans)
    return Solver(
        equations=AffineLimits(starts, variables, np.ones(len(variables)), np.ones(count), np.ones(count)),
        unknowns=np.zeros((_SCRATCH + 1, model.variable_count + 2 * accounts)),
        duals=np.zeros(count),
        dual_moves=np.zeros(count),
        factor=np.zeros((count, count)),
        simplices=len(spans),
    )


def work_per_solve(model: Model) -> float:
    count, entries = model.account_count, len(model.functions.limits.usage) + 2 * model.account_count
    factoring = count**3 / 6 + (count**2 / 2 + 10 * count) * len(_simplex_spans(model))
    return 20 * (factoring + (count / 2 + 10) * entries + 40 * (model.variable_count + 2 * count))


@solve_round.register(Solver)
def _solve_round(solver: Solver, current: Round, out: Floats) -> bool:
    return solve_quadratic(solver, current, current.functions.cost, out)


@kernel
def solve_quadratic(solver: Solver, current: Round, cost: SeparableCost, out: Floats) -> bool:
    """`solve_round`, with `cost` in place of the round's own."""
    unknowns, domain = solver.unknowns, current.domain
    size = unknowns.shape[1]
    _rescale(solver, current, cost)
    for i in range(size):
        slope = unknowns[_LINEAR, i] + unknowns[_QUADRATIC, i]
        unknowns[_DOWN, i] = unknowns[_UP, i] = 0.5
        unknowns[_DOWN_DUAL, i], unknowns[_UP_DUAL, i] = 1.0 + max(slope, 0.0), 1.0 + max(-slope, 0.0)
        unknowns[_MOVE, i] = unknowns[_DOWN_DUAL_MOVE, i] = unknowns[_UP_DUAL_MOVE, i] = 0.0
    for k in range(len(solver.duals)):
        solver.duals[k] = 0.0

    for iteration in range(_MOST_ITERATIONS):
        gap = _gap_after(unknowns, 0.0)
        if not gap > _TOLERANCE:
            break
        _factorise(solver)
        for i in range(size):
            unknowns[_DOWN_TARGET, i] = unknowns[_UP_TARGET, i] = 0.0
        centring = (_gap_after(unknowns, min(1.0, _newton(solver))) / gap) ** 3
        # The corrector can cycle on a quadratic cost; plain centred steps then finish the job.
        predictor_corrector = iteration < _CORRECTOR_ITERATIONS
        target, correction = (gap * centring, 1.0) if predictor_corrector else (gap * 0.3, 0.0)
        for i in range(size):
            move = correction * unknowns[_MOVE, i]
            unknowns[_DOWN_TARGET, i] = target - move * unknowns[_DOWN_DUAL_MOVE, i]
            unknowns[_UP_TARGET, i] = target + move * unknowns[_UP_DUAL_MOVE, i]
        length = min(1.0, (0.995 if predictor_corrector else 0.9) * _newton(solver))
        for i in range(size):
            unknowns[_DOWN, i] += length * unknowns[_MOVE, i]
            unknowns[_UP, i] -= length * unknowns[_MOVE, i]
            unknowns[_DOWN_DUAL, i] += length * unknowns[_DOWN_DUAL_MOVE, i]
            unknowns[_UP_DUAL, i] += length * unknowns[_UP_DUAL_MOVE, i]
        for k in range(len(solver.duals)):
            solver.duals[k] += length * solver.dual_moves[k]

    for i in range(len(out)):
        out[i] = domain.lower[i] + domain.widths[i] * unknowns[_DOWN, i]
    project(domain, out, out)
    breach = 0.0
    for i in range(len(out), size):
        if unknowns[_LINEAR, i] > 0.0:
            breach = max(breach, unknowns[_DOWN, i])
    return breach < _LEAST_BREACH


@kernel
def _rescale(solver: Solver, current: Round, cost: SeparableCost) -> None:
    unknowns, equations = solver.unknowns, solver.equations
    limits = current.functions.limits
    lower, widths = current.domain.lower, current.domain.widths
    largest = 1e-300
    for i in range(len(widths)):
        unknowns[_LINEAR, i] = (cost.linear[i] + 2.0 * cost.quadratic[i] * lower[i]) * widths[i]
        unknowns[_QUADRATIC, i] = cost.quadratic[i] * widths[i] ** 2
        largest = max(largest, abs(unknowns[_LINEAR, i]) + unknowns[_QUADRATIC, i])
    for i in range(len(widths)):
        unknowns[_LINEAR, i] /= largest
        unknowns[_QUADRATIC, i] /= largest
    for k in range(len(limits.signs)):
        first, last, span = int(limits.starts[k]), int(limits.starts[k + 1]), 0.0
        for entry in range(first, last):
            span += abs(limits.usage[entry]) * widths[limits.variables[entry]]
        scale = limits.signs[k] / (span if span > 0.0 else max(abs(limits.allowances[k]), 1e-100))
        shift = int(equations.starts[solver.simplices + k]) - first
        for entry in range(first, last):
            equations.usage[entry + shift] = scale * limits.usage[entry] * widths[limits.variables[entry]]
        equations.usage[last + shift], equations.usage[last + shift + 1] = _SLACK_RANGE, -_SLACK_RANGE
        # Usage now lies within 1 of 0, so an allowance further out than this changes no answer.
        equations.allowances[solver.simplices + k] = clamp(
            scale * (limits.allowances[k] - usage_at(limits, k, lower)), -1.5, 1.5
        )
        unknowns[_LINEAR, len(widths) + 2 * k] = _PENALTY if current.ledger.rules[k].exact else 0.0
        unknowns[_LINEAR, len(widths) + 2 * k + 1] = (
            _HARD_PENALTY if current.ledger.rules[k].hard else _PENALTY
        )


@inlined
def _gap_after(unknowns: Floats, length: float) -> float:
    """The mean product of a distance and its dual after a step; it is 0 at the optimum."""
    total = 0.0
    for i in range(unknowns.shape[1]):
        move = length * unknowns[_MOVE, i]
        total += (unknowns[_DOWN, i] + move) * (
            unknowns[_DOWN_DUAL, i] + length * unknowns[_DOWN_DUAL_MOVE, i]
        )
        total += (unknowns[_UP, i] - move) * (unknowns[_UP_DUAL, i] + length * unknowns[_UP_DUAL_MOVE, i])
    return float(total / (2 * unknowns.shape[1]))


@inlined
def _first_overlap(solver: Solver, k: int) -> int:
    return k if k < solver.simplices else 0


@kernel
def _factorise(solver: Solver) -> None:
    """Take the Lagrangian's slope, and the Cholesky factor of the equations for the duals' moves."""
    unknowns, equations, factor = solver.unknowns, solver.equations, solver.factor
    scratch = unknowns[_SCRATCH]
    for i in range(unknowns.shape[1]):
        curvature = 2.0 * unknowns[_QUADRATIC, i]
        unknowns[_SLOPE, i] = unknowns[_LINEAR, i] + curvature * unknowns[_DOWN, i]
        barrier = unknowns[_DOWN_DUAL, i] / unknowns[_DOWN, i] + unknowns[_UP_DUAL, i] / unknowns[_UP, i]
        unknowns[_SCALING, i] = 1.0 / (curvature + barrier)
        scratch[i] = 0.0
    add_prices(equations, solver.duals, unknowns[_SLOPE])
    for k in range(len(factor)):
        for entry in range(equations.starts[k], equations.starts[k + 1]):
            variable = equations.variables[entry]
            scratch[variable] = equations.usage[entry] * unknowns[_SCALING, variable]
        for other in range(_first_overlap(solver, k), k + 1):
            product = remainder = usage_at(equations, other, scratch)
            for earlier in range(_first_overlap(solver, other), other):
                remainder -= factor[k, earlier] * factor[other, earlier]
            if other < k:
                factor[k, other] = remainder / factor[other, other]
            else:
                # An equation that repeats earlier ones has no pivot left; its dual then stays put.
                factor[k, k] = math.sqrt(remainder) if remainder > 1e-15 * product else 1e100
        for entry in range(equations.starts[k], equations.starts[k + 1]):
            scratch[equations.variables[entry]] = 0.0


@kernel
def _newton(solver: Solver) -> float:
    """Find the moves towards the targets. Returns the length at which one would reach a bound."""
    unknowns, equations, factor, moves = solver.unknowns, solver.equations, solver.factor, solver.dual_moves
    force, scratch = unknowns[_MOVE], unknowns[_SCRATCH]
    for i in range(len(force)):
        pull = unknowns[_DOWN_TARGET, i] / unknowns[_DOWN, i] - unknowns[_UP_TARGET, i] / unknowns[_UP, i]
        force[i] = unknowns[_SLOPE, i] - pull
        scratch[i] = unknowns[_DOWN, i] - unknowns[_SCALING, i] * force[i]
    for k in range(len(moves)):
        remainder = usage_at(equations, k, scratch) - equations.allowances[k]
        for earlier in range(_first_overlap(solver, k), k):
            remainder -= factor[k, earlier] * moves[earlier]
        moves[k] = remainder / factor[k, k]
    for k in range(len(moves) - 1, -1, -1):
        moves[k] /= factor[k, k]
        for earlier in range(_first_overlap(solver, k), k):
            moves[earlier] -= factor[k, earlier] * moves[k]
    add_prices(equations, moves, force)
    steepest = 1e-9
    for i in range(len(force)):
        down, up = unknowns[_DOWN, i], unknowns[_UP, i]
        down_dual, up_dual = unknowns[_DOWN_DUAL, i], unknowns[_UP_DUAL, i]
        move = -unknowns[_SCALING, i] * force[i]
        down_move = (unknowns[_DOWN_TARGET, i] - down_dual * move) / down - down_dual
        up_move = (unknowns[_UP_TARGET, i] + up_dual * move) / up - up_dual
        unknowns[_MOVE, i], unknowns[_DOWN_DUAL_MOVE, i], unknowns[_UP_DUAL_MOVE, i] = (
            move,
            down_move,
            up_move,
        )
        steepest = max(steepest, -move / down, move / up, -down_move / down_dual, -up_move / up_dual)
    return 1.0 / steepest
