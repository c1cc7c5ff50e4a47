"""Everything that every action would have brought in the rounds of a dispatch backtest."""

from dataclasses import dataclass

from tightrope.jit.state import Flags, Floats, Ints


@dataclass(frozen=True, kw_only=True)
class Outcomes:
    """The N rows that were played, with A actions, C constraints and K accounts. Arrays may be read-only."""

    plays: Floats
    """(N,) how many rounds each row was played."""
    rewards: Floats
    """(N, A), always to be maximised: a cost is negated."""
    rated: Flags | None = None
    """(N, A) which rewards are known; None if all are. The others are their action's mean."""
    usage: Floats
    """(N, C, A), in the signs that the user gave."""
    offered: Flags
    """(N, A) which actions the row allows."""
    decline_reward: float | None
    """The reward of declining, which uses nothing; None if the policy can never decline."""
    unoffered_reward: float = 0.0
    """The reward of a row that offers no action, where `decline_reward` is None."""
    account_of: Ints
    """(C, A) the account that a constraint's usage by an action is charged to."""
    names: list[str]
    """(K,) the accounts' names."""
    allowances: Floats
    """(K,) each account's total allowance over the run."""
    signs: Floats
    """(K,) 1 for a ceiling or an exact target, -1 for a floor: balance = sign * (allowance - usage)."""
    exact: Flags
    """(K,) whether the balance must end at 0, not merely at 0 or above."""
    numbers: Floats
    """(N, F) the numeric context; NaN is an empty cell."""
    categories: Floats
    """(N, G) the categories' codes; NaN is an empty cell."""
    action_features: Floats
    """(N, P, A) `action_context`; NaN is an empty cell."""
