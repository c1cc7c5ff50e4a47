"""The operations of a round, answered by CVXPY."""

from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from tightrope.allocate.core import operations
from tightrope.allocate.core.functions import AffineLimits
from tightrope.errors import DivergedError, InputError
from tightrope.integrations.cvxpy.program import SOLVED, Program, attempts
from tightrope.jit.binding import Bound
from tightrope.jit.state import Floats


class Steps:
    """Values, gradients and the two steps, each of which CVXPY compiles once."""

    def __init__(self, program: Program) -> None:
        self.program, limits, size = program, program.limits.values(), program.point.size
        self._usage = cp.hstack([limit.usage for limit in limits]) if limits else None
        self._evaluated: tuple[bytes, Floats, Floats, Floats] | None = None
        self._usage_at: tuple[bytes, Floats] | None = None
        # A price times an expression with parameters would be compiled anew each round; times a bound, not.
        count = sum(limit.usage.size for limit in limits)
        bounds, self._prices = cp.Variable(count + 1), cp.Parameter(count + 1)
        self._curved = np.zeros(count + 1, bool)
        rules, start = [*program.domain, bounds[count] == 0], 0
        for limit in limits:
            part, signed = slice(start, start + limit.usage.size), limit.kind.sign * limit.usage
            self._curved[part], start = not signed.is_affine(), part.stop
            rules.append(signed == bounds[part] if signed.is_affine() else signed <= bounds[part])
        self._slope, self._root_weights, self._anchor = (cp.Parameter(size) for _ in range(3))
        distance = cp.sum_squares(cp.multiply(self._root_weights, program.point) - self._anchor)
        priced = self._prices @ bounds
        self._step = cp.Problem(cp.Minimize(self._slope @ program.point + priced + distance), rules)
        self._whole = cp.Problem(cp.Minimize(program.cost + priced + 0 * cp.sum(program.point)), rules)
        nearest = cp.Minimize(cp.sum_squares(program.point - self._anchor))
        self._projection = cp.Problem(nearest, program.domain)

    def take(self, values: list[Any]) -> None:
        for parameter, value in zip(self.program.parameters, values, strict=True):
            parameter.value = value
        self._evaluated = self._usage_at = None

    def at(self, point: Floats) -> tuple[Floats, Floats, Floats]:
        """Each usage and lastly the cost; the usages' gradients; the cost's."""
        if self._evaluated is None or self._evaluated[0] != point.tobytes():
            program = self.program
            program.move_to(point)
            with np.errstate(all="ignore"):
                values = np.append([] if self._usage is None else self._usage.value, program.cost.value)
                jacobian = np.zeros((0, len(point))) if self._usage is None else program.jacobian(self._usage)
                gradient = program.jacobian(program.cost)[0]
            if not all(np.isfinite(part).all() for part in (values, jacobian, gradient)):
                raise InputError("the cost or a limit is not finite at this allocation")
            self._evaluated = (point.tobytes(), values, jacobian, gradient)
        return self._evaluated[1:]

    def usage_at(self, point: Floats) -> Floats:
        """Unlike `at`, this asks nothing of the cost, or of gradients."""
        if self._usage_at is None or self._usage_at[0] != point.tobytes():
            self.program.move_to(point)
            with np.errstate(all="ignore"):
                usage = np.array([] if self._usage is None else self._usage.value, float)
            if not np.isfinite(usage).all():
                raise InputError("a limit is not finite at this allocation")
            self._usage_at = (point.tobytes(), usage)
        return self._usage_at[1]

    def _solve(self, problem: Any) -> Floats:
        """A solution that lies in the domain. There is no other outcome but an error."""
        statuses = list[str]()
        for status in attempts(problem):
            if status in SOLVED and np.isfinite(found := np.array(self.program.point.value, float)).all():
                # A projection is as well scaled as the domain itself, so nothing could come closer.
                exact = problem is self._projection and status == cp.OPTIMAL and not statuses
                if exact or self.program.allows(found):
                    return found
                if problem is not self._projection:
                    return self.project(found)
            statuses.append("not solved accurately" if status in SOLVED else status)
        raise InputError(f"CVXPY found no allocation for this row: the problem is {statuses[0]}")

    def _set_prices(self, prices: Floats) -> None:
        # At a price of 0 a curved limit's bound would be free to run off.
        least = np.where(self._curved, 1e-10 * (np.abs(prices).max(initial=0.0) or 1.0), -np.inf)
        self._prices.value = _finite(np.maximum(np.append(prices, 0.0), least))

    def step(self, origin: Floats, slope: Floats, prices: Floats, steps: Floats) -> Floats:
        root_weights = _finite(np.sqrt(0.5 / np.maximum(steps, 1e-12 * steps.max() + 1e-300)))
        self._slope.value, self._root_weights.value = slope, root_weights
        self._anchor.value = root_weights * origin
        self._set_prices(prices)
        return self._solve(self._step)

    def minimise(self, prices: Floats) -> Floats:
        self._set_prices(prices)
        return self._solve(self._whole)

    def project(self, point: Floats) -> Floats:
        if self.program.allows(point):
            return point
        self._anchor.value = point
        return self._solve(self._projection)


def _finite(numbers: Floats) -> Floats:
    if not np.isfinite(numbers).all():
        raise DivergedError("with this row the policy's prices or step would not be finite")
    return numbers


class CvxpyFunctions(NamedTuple):
    bound: Bound
    limits: AffineLimits
    """With an entry for every account and variable."""
    steps: Steps
    bends: Floats
    """Only the cost's is set: a step keeps the limits' own curvature."""
    curved_limits: bool = True


@operations.cost_at.register(CvxpyFunctions)
def _cost_at(functions: CvxpyFunctions, point: Floats) -> float:
    return float(functions.steps.at(point)[0][-1])


@operations.cost_gradient.register(CvxpyFunctions)
def _cost_gradient(functions: CvxpyFunctions, point: Floats, gradient: Floats) -> None:
    gradient[:] = functions.steps.at(point)[2]


@operations.cost_curvature.register(CvxpyFunctions)
def _cost_curvature(functions: CvxpyFunctions, point: Floats, curvature: Floats) -> None:
    curvature[:] = 0.0


@operations.usage_of.register(CvxpyFunctions)
def _usage_of(functions: CvxpyFunctions, k: int, point: Floats) -> float:
    return float(functions.steps.usage_at(point)[k])


@operations.tangents_at.register(CvxpyFunctions)
def _tangents_at(functions: CvxpyFunctions, point: Floats) -> AffineLimits:
    return functions.limits._replace(usage=functions.steps.at(point)[1].ravel())


@operations.step.register(CvxpyFunctions)
def _step(
    functions: CvxpyFunctions,
    domain: Any,
    origin: Floats,
    slope: Floats,
    prices: Floats,
    steps: Floats,
    out: Floats,
) -> None:
    out[:] = functions.steps.step(origin, slope, prices, steps)
    # A domain that moves may lie outside the box around the typical one.
    if not functions.steps.program.domain_parameters:
        np.clip(out, domain.lower, domain.upper, out=out)


@operations.minimise.register(CvxpyFunctions)
def _minimise(functions: CvxpyFunctions, domain: Any, weight: float, prices: Floats, out: Floats) -> None:
    out[:] = functions.steps.minimise(prices / weight)
