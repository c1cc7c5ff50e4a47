"""A dispatch policy in plain Python, and the state through which the one step calls it."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tightrope.dispatch.core import policy
from tightrope.dispatch.core.job import Job
from tightrope.dispatch.core.options import ALLOWED, Options
from tightrope.dispatch.core.spec import DispatchSpec
from tightrope.dispatch.core.traffic import Traffic
from tightrope.errors import InputError
from tightrope.jit.state import Flags, Floats, Kept, column
from tightrope.ledger.accounts import Ledger
from tightrope.problem import Problem, custom
from tightrope.problem.derived import accounts_of


@dataclass(frozen=True)
class JobView:
    """A job with A actions and K accounts. Every array is the policy's own copy.

    A floor's usage and allowance are negated, so that every account reads as a ceiling.
    """

    round: int
    """From 1."""
    features: Floats
    """(A, d) the numbers, texts and vectors of the context, then the action's `action_context`. NaN is empty."""
    categories: tuple[int, ...]
    """For each category column, the level: 0, 1, 2... in order of appearance."""
    allowed: Flags
    """(A,) which actions are offered, and within the hard limits."""
    usage: Floats
    """(A, K); NaN where it is late."""
    allowance: Floats
    """(K,) what this round earns; 0 for an allowance per run or period, which is in the balance already."""
    balances: Floats
    """(K,) before this round."""


@dataclass(frozen=True)
class Choice:
    """The decision that feedback is about: its action, that action's features, and the job's categories."""

    action: int
    features: Floats
    categories: tuple[int, ...]


class DispatchPolicy(custom.OwnPolicy, ABC):
    """Subclass this to try a dispatch policy of your own. Actions and accounts are numbered from 0.

    Parameters
    ----------
    problem
        The `Problem` that is being run.
    random
        A NumPy generator that follows the problem's seed. Any further arguments of a subclass are its
        settings.

    Examples
    --------
    >>> import tightrope as tr
    >>> class Cheapest(tr.DispatchPolicy):
    ...     def score(self, job):
    ...         return -job.usage.sum(axis=1)
    >>> limits = {"spend": tr.AtMost(2, usage={"small": 1, "large": 5})}
    >>> tr.Dispatcher(["small", "large"], constraints=limits, policy=Cheapest).decide().action
    'small'
    """

    kind = "dispatch"

    @abstractmethod
    def score(self, job: JobView) -> ArrayLike:
        """One score for each action. The highest that is allowed is taken, and ties are drawn.

        Parameters
        ----------
        job
            What is known of the job and the accounts.
        """

    def record(self, job: JobView, action: int | None) -> None:
        """The ledger has booked the job that was just scored.

        Parameters
        ----------
        job
            What `score` was given.
        action
            The action taken; None if the job was declined.
        """

    def learn(self, choice: Choice, reward: float) -> None:
        """A reward has come, perhaps many rounds later. A cost comes negated.

        Parameters
        ----------
        choice
            The decision that it is about.
        reward
            Higher is better.
        """

    def learn_usage(self, choice: Choice, account: int, usage: float) -> None:
        """A late usage has come.

        Parameters
        ----------
        choice
            The decision that it is about.
        account
            The number of the account that pays.
        usage
            The amount.
        """


class _Running:
    def __init__(self, instance: DispatchPolicy, columns: int) -> None:
        self.instance, self.levels = instance, [dict[float | None, int]() for _ in range(columns)]
        self.job: JobView

    def categories(self, job: Job, context: Floats) -> tuple[int, ...]:
        codes = context[job.numbers : job.numbers + job.categories].tolist()
        return tuple(
            levels.setdefault(None if math.isnan(code) else code, len(levels))
            for levels, code in zip(self.levels, codes, strict=True)
        )

    def choice(self, job: Job, context: Floats, action: int) -> Choice:
        return Choice(int(action), _features(job, context), self.categories(job, context))


class Own(NamedTuple):
    running: Annotated[NDArray[Any], Kept()]
    """One `_Running`. In an array, it outlives the growth of the state as any history does."""
    prices: Floats
    name: str
    """Not a number, which makes the step run as plain Python."""


def build(problem: Problem, settings: dict[str, Any], job: Job, level_room: int) -> Own:
    running = _Running(custom.start(problem, settings), job.categories)
    return Own(np.array([running], object), np.zeros(len(accounts_of(problem))), problem.policy.name)


def _features(job: Job, context: Floats) -> Floats:
    return np.concatenate([context[: job.numbers], context[job.numbers + job.categories :]])


@policy.reprice.register(Own)
def _reprice(state: Own, ledger: Ledger) -> None:
    state.prices[:] = custom.prices_of(state.running[0].instance, len(state.prices))


@policy.score.register(Own)
def _score(state: Own, job: Job, ledger: Ledger, options: Options) -> float:
    running, actions, signs = state.running[0], len(options.score) - 1, column(ledger.rules, "sign")
    shared = _features(job, job.context[: job.vectors[-1]])
    features = np.empty((actions, len(shared) + len(job.action_context.values)))
    features[:, : len(shared)], features[:, len(shared) :] = shared, job.action_context.values.T
    usage = np.zeros((actions, len(signs)))
    usage[np.arange(actions), job.account_of] = np.where(job.late[:, None], math.nan, job.charge.values)
    running.job = JobView(
        round=int(ledger.clock[0].rounds) + 1,
        features=features,
        categories=running.categories(job, job.context),
        allowed=options.barred[:actions] == ALLOWED,
        usage=signs * usage,
        allowance=signs * job.allowance.values[0] * column(ledger.rules, "per_round"),
        balances=column(ledger.accounts, "balance").copy(),
    )
    scores = custom.numbers_from(
        f"{state.name}.score", running.instance.score(running.job), actions, "action"
    )
    options.score[:actions], options.score[actions] = scores, job.decline_reward
    options.estimate[:] = options.score
    _reprice(state, ledger)
    return 0.0


@policy.record.register(Own)
def _record(state: Own, job: Job, ledger: Ledger, traffic: Traffic, action: int) -> None:
    running = state.running[0]
    running.instance.record(running.job, int(action) if action < job.account_of.shape[1] else None)


@policy.learn_reward.register(Own)
def _learn_reward(state: Own, job: Job, context: Floats, action: int, reward: float) -> None:
    if not math.isnan(reward):
        state.running[0].instance.learn(state.running[0].choice(job, context, action), float(reward))


@policy.learn_usage.register(Own)
def _learn_usage(
    state: Own, job: Job, ledger: Ledger, context: Floats, action: int, outcome: policy.Settlement
) -> None:
    if outcome.reported:
        running, usage = state.running[0], float(ledger.rules[outcome.account].sign * outcome.usage)
        running.instance.learn_usage(running.choice(job, context, action), int(outcome.account), usage)


@policy.learn_offline.register(Own)
def _learn_offline(state: Own, job: Job, action: int, outcomes: Floats, weight: float) -> None:
    raise InputError(f"{state.name} has no warm start: give it what it should know as a setting")


POLICY = DispatchSpec(build, settings=lambda problem: problem.policy.unchecked(), takes_keys=True)
