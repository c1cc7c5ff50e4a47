"""`vqb`: the virtual-queue algorithm of Liu, Wu, Huang and Fang (Performance Evaluation 152, 2021).

After round t, with cost f_t, excess g_t and g_0 = 0:

    e         = gamma_{t-1} g_{t-1}(x_t)
    lambda(t) = max(lambda(t-1) + e, -e)
    x_{t+1}   = argmin  grad f_t(x_t) . x + gamma_t (lambda(t) + e) . g_t(x) + alpha_t |x - x_t|^2

With horizon T, diameter R, Lipschitz constant beta, and P_t the path length of the rounds' own optima:

    schedule   alpha_t               2 beta^2 gamma_t^2
    1          sqrt(T / (R + P_t))   1 / sqrt(2 R)
    2          sqrt(T / (R + P_t))   1 / sqrt(2 R (t + 1))
    3          sqrt(T)               sqrt(T)

Without a horizon, or past it, the algorithm starts afresh from where it stands in epochs that double. An
exact target is two inequalities. The row is used only after the decision, even if it is known before; but
where a row states the domain, as through CVXPY, x_{t+1} is sought in the domain of round t + 1.

With `rescale`, the same rule runs on x / width, f / F and g / G. F and each G are the lengths of the first gradients
that are not 0, with the variables in their widths. They never change afterwards.
"""

import math
from functools import partial
from typing import Annotated, Any, NamedTuple

import numpy as np

from tightrope.allocate.core.operations import cost_gradient, excess_at, overlaps, reach, step, tangents_at
from tightrope.allocate.domains.building import sets_of
from tightrope.allocate.solvers import selection
from tightrope.allocate.solvers.bounds import largest_singular_value
from tightrope.allocate.step.model import Model
from tightrope.allocate.step.policy import Round, choose, start_point, update
from tightrope.allocate.step.spec import AllocateSpec
from tightrope.errors import UnfitError
from tightrope.jit.kernels import inlined, kernel, operation
from tightrope.jit.state import Floats, Ints, Kept, Records, column, records
from tightrope.numerics.schedules import packed_schedule, scheduled
from tightrope.numerics.symmetric import copy
from tightrope.persistence.parts import stored
from tightrope.problem import Problem, Simplex, checks, values
from tightrope.problem.derived import accounts_of
from tightrope.problem.settings import Checks, schedule

_SETTINGS: Checks = {
    "start": values.frozen,
    "schedule": partial(checks.whole, least=1, most=3),
    "alpha": partial(schedule, check=checks.positive),
    "gamma": partial(schedule, check=partial(checks.number, least=0)),
    "lipschitz": checks.positive,
    "rescale": checks.flag,
}
_STARVED, _FEWEST_ROUNDS_JUDGED = 0.5, 200


class Epoch:
    length: int
    """0 if it never ends."""
    rounds: int
    path_length: float
    has_optimum: bool
    lipschitz: float


class NoPath(NamedTuple):
    """Stands in for `OptimaPath` where alpha does not need it, so that no solver is compiled."""

    unused: int = 0


@stored("optima_path")
class OptimaPath(NamedTuple):
    solver: Any
    last: Annotated[Floats, Kept("variable")]
    latest: Floats


@stored("units")
class Units(NamedTuple):
    """All are 1 without `rescale`. With it, a scale is 0 until it has been measured."""

    cost: Annotated[Floats, Kept()]
    limits: Annotated[Floats, Kept("account")]
    variables: Floats


@stored("policy")
class Vqb(NamedTuple):
    prices: Annotated[Floats, Kept("account")]
    planned: Annotated[Floats, Kept("variable")]
    queues: Annotated[Floats, Kept("account")]
    """Two per account; the second is for the other side of an exact target."""
    arrivals: Annotated[Floats, Kept("account")]
    """The next round's e."""
    epoch: Annotated[Records[Epoch], Kept()]
    path: NoPath | OptimaPath
    units: Units
    alpha: Floats
    gamma: Floats
    schedule: int
    diameter: float
    watches_lipschitz: bool
    rescales: bool
    side_weights: Floats
    weights: Floats
    overlap: Floats
    slope: Floats
    steps: Floats


def build(model: Model, settings: dict[str, Any]) -> Vqb:
    variables, accounts, number = model.variable_count, model.account_count, settings.get("schedule", 3)
    explicit = "alpha" in settings and ("gamma" in settings or not accounts)
    path: NoPath | OptimaPath = NoPath()
    if number < 3 and "alpha" not in settings:
        if obstacle := selection.obstacle(model):
            raise UnfitError(f"policy.schedule = {number} solves every round: {obstacle}")
        path = OptimaPath(selection.new_solver(model), np.zeros(variables), np.zeros(variables))
    lipschitz, rescales, widths = (
        settings.get("lipschitz"),
        settings.get("rescale", False),
        model.domain.widths,
    )
    scale = 0.0 if rescales else 1.0
    units = Units(np.full(1, scale), np.full(accounts, scale), np.where(rescales & (widths > 0), widths, 1.0))
    if lipschitz is None and "gamma" not in settings and not model.usage_varies and not rescales:
        lipschitz = largest_singular_value(model, np.zeros((1, model.row.width)))
    return Vqb(
        prices=np.zeros(accounts),
        planned=start_point(model, settings.get("start")),
        queues=np.zeros((accounts, 2)),
        arrivals=np.zeros(accounts),
        epoch=records(Epoch, length=0 if explicit else model.problem.horizon or 2, lipschitz=lipschitz or 0),
        path=path,
        units=units,
        alpha=packed_schedule(settings.get("alpha")),
        gamma=packed_schedule(settings.get("gamma")),
        schedule=number,
        diameter=(_diameter_in_widths(model) if rescales else model.domain.diameter) or 1.0,
        watches_lipschitz=lipschitz is None and "gamma" not in settings,
        rescales=rescales,
        side_weights=np.sqrt(1.0 + model.exact),
        weights=np.zeros(accounts),
        overlap=np.zeros(accounts),
        slope=np.zeros(variables),
        steps=np.zeros(variables),
    )


def _diameter_in_widths(model: Model) -> float:
    """A ball is one width across, as a variable between two bounds is. A simplex's corners are root 2 apart."""
    simplices = sets_of(model.problem).get(Simplex, ([], np.zeros((0, 2), np.int64)))[1]
    blocks = np.unique(model.domain.blocks[model.domain.widths > 0])
    return math.sqrt(len(blocks) + np.count_nonzero(np.diff(simplices) > 1))


def starvation(problem: Problem, policy: Any, current: Round) -> str | None:
    """A warning, if an account is far behind while its price is still too low to outweigh the cost."""
    if (
        not isinstance(policy, Vqb)
        or policy.rescales
        or current.ledger.clock[0].rounds < _FEWEST_ROUNDS_JUDGED
    ):
        return None
    accounts, widths, point = current.ledger.accounts, current.domain.widths, current.allocation
    allowed, behind = np.abs(column(accounts, "allowed")), -column(accounts, "balance")
    starved = np.flatnonzero(
        (behind > _STARVED * allowed) & (allowed > 0) & column(current.ledger.rules, "per_round")
    )
    if len(starved):
        cost_gradient(current.functions, point, gradient := np.zeros(len(point)))
        k, tangents = (
            starved[np.argmax(behind[starved] / allowed[starved])],
            tangents_at(current.functions, point),
        )
        if abs(policy.prices[k]) * reach(tangents, k, widths) < np.linalg.norm(gradient * widths):
            return (
                f"vqb is starved by its units: {accounts_of(problem)[k].name} is behind by "
                f"{behind[k] / allowed[k]:.0%} "
                "of its allowance, and its price is still too low to outweigh the cost. The published steps assume "
                "numbers near 1; set policy.rescale = true."
            )
    return None


def _calibrate(model: Model, table: Floats, order: Ints) -> dict[str, float]:
    settings = model.problem.policy.settings
    if not model.usage_varies or settings.keys() & {"lipschitz", "gamma"} or settings.get("rescale"):
        return {}
    lipschitz = largest_singular_value(model, table)
    return {"lipschitz": lipschitz} if lipschitz else {}


@operation
def _extend_path(path: Any, current: Round, epoch: Epoch, units: Floats) -> None:
    """Add the distance from the last optimum to this round's, if it has one."""


@_extend_path.register(OptimaPath)
def _extend_optima_path(path: OptimaPath, current: Round, epoch: Epoch, units: Floats) -> None:
    if selection.solve_round(path.solver, current, path.latest):
        if epoch.has_optimum:
            square = 0.0
            for i in range(len(path.last)):
                square += ((path.latest[i] - path.last[i]) / units[i]) ** 2
            epoch.path_length += math.sqrt(square)
        copy(path.last, path.latest)
        epoch.has_optimum = True


@inlined
def _unit(scale: float) -> float:
    return scale if scale > 0.0 else 1.0


@kernel
def _measure_units(units: Units, current: Round, gradient: Floats) -> None:
    if units.cost[0] == 0.0:
        cost_gradient(current.functions, current.allocation, gradient)
        square = 0.0
        for i in range(len(gradient)):
            square += (gradient[i] * units.variables[i]) ** 2
        units.cost[0] = math.sqrt(square)
    tangents = tangents_at(current.functions, current.allocation)
    for k in range(len(units.limits)):
        if units.limits[k] == 0.0:
            units.limits[k] = reach(tangents, k, units.variables)


@kernel
def _watch_lipschitz(policy: Vqb, current: Round) -> None:
    """Keep the largest of Gershgorin's bounds on the constant, over the rows seen so far."""
    for k in range(len(policy.weights)):
        policy.weights[k] = policy.side_weights[k] / _unit(policy.units.limits[k])
    tangents = tangents_at(current.functions, current.allocation)
    overlaps(tangents, policy.weights, policy.units.variables, policy.slope, policy.overlap)
    for square in policy.overlap:
        policy.epoch[0].lipschitz = max(policy.epoch[0].lipschitz, math.sqrt(square))


@inlined
def _alpha(policy: Vqb, epoch: Epoch) -> float:
    if len(policy.alpha):
        return scheduled(policy.alpha, epoch.rounds)
    return math.sqrt(epoch.length / (1.0 if policy.schedule == 3 else policy.diameter + epoch.path_length))


@inlined
def _gamma(policy: Vqb, epoch: Epoch) -> float:
    if len(policy.gamma):
        return scheduled(policy.gamma, epoch.rounds + 1)  # The first value is gamma_0.
    if epoch.lipschitz == 0.0:
        return 0.0
    if policy.schedule == 3:
        strength = math.sqrt(epoch.length)
    else:
        strength = 1.0 / math.sqrt(2.0 * policy.diameter * (epoch.rounds + 1 if policy.schedule == 2 else 1))
    return math.sqrt(strength / 2.0) / epoch.lipschitz


@inlined
def _enqueue(queues: Floats, k: int, side: int, arrival: float) -> float:
    queues[k, side] = max(queues[k, side] + arrival, -arrival)
    return float(queues[k, side] + arrival)


@inlined
def _plan(policy: Vqb, current: Round, gamma: float) -> None:
    functions, origin = current.functions, current.allocation
    step(functions, current.domain, origin, policy.slope, policy.prices, policy.steps, policy.planned)
    for k in range(len(policy.prices)):
        policy.arrivals[k] = gamma * excess_at(functions, k, policy.planned) / _unit(policy.units.limits[k])


def plan_again(policy: Vqb, current: Round) -> None:
    """Take the last round's step once more, into a domain that has moved since. An epoch's first e is 0."""
    epoch = policy.epoch[0]
    _plan(policy, current, _gamma(policy, epoch) if epoch.rounds else 0.0)


@choose.register(Vqb)
def _choose(policy: Vqb, current: Round) -> None:
    copy(current.allocation, policy.planned)


@update.register(Vqb)
def _update(policy: Vqb, current: Round) -> None:
    epoch, functions = policy.epoch[0], current.functions
    epoch.rounds += 1
    if policy.rescales:
        _measure_units(policy.units, current, policy.slope)
    _extend_path(policy.path, current, epoch, policy.units.variables)
    if policy.watches_lipschitz:
        _watch_lipschitz(policy, current)
    gamma, length = _gamma(policy, epoch), 0.5 / _alpha(policy, epoch)
    cost_unit = _unit(policy.units.cost[0])

    for k in range(len(policy.prices)):
        pressure = _enqueue(policy.queues, k, 0, policy.arrivals[k])
        if current.ledger.rules[k].exact:
            pressure -= _enqueue(policy.queues, k, 1, -policy.arrivals[k])
        policy.prices[k] = gamma * pressure * cost_unit / _unit(policy.units.limits[k])
    cost_gradient(functions, current.allocation, policy.slope)
    for i in range(len(policy.steps)):
        policy.steps[i] = length * policy.units.variables[i] ** 2 / cost_unit
    _plan(policy, current, gamma)

    if epoch.rounds == epoch.length:
        epoch.length, epoch.rounds, epoch.path_length, epoch.has_optimum = 2 * epoch.length, 0, 0.0, False
        for k in range(len(policy.prices)):
            policy.queues[k, 0] = policy.queues[k, 1] = policy.arrivals[k] = 0.0


POLICY = AllocateSpec(build, settings=_SETTINGS, calibrate=_calibrate)
