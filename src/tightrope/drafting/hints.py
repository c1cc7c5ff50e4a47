"""What the user says of a table's columns. It replaces any guess."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from tightrope.errors import InputError
from tightrope.problem.data import Data


@dataclass(frozen=True, kw_only=True)
class Hints:
    """Each is named as its flag is."""

    action: str | None = None
    probability: str | None = None
    reward: Sequence[str] = ()
    cost: Sequence[str] = ()
    price: Sequence[str] = ()
    demand: str | None = None
    context: Sequence[str] = ()
    read: Data = field(default_factory=Data)

    def __post_init__(self) -> None:
        if self.reward and self.cost:
            raise InputError("give --reward or --cost, not both: one is maximised, or the other minimised")
        if self.is_allocate and (self.is_log or self.outcomes or self.context):
            raise InputError(
                "--price and --demand draft an allocation, which has no --action, --probability, --reward, "
                "--cost or --context"
            )

    @property
    def goal(self) -> str:
        return "cost" if self.cost else "reward"

    @property
    def outcomes(self) -> Sequence[str]:
        return self.reward or self.cost

    @property
    def is_allocate(self) -> bool:
        return bool(self.price or self.demand)

    @property
    def is_log(self) -> bool:
        one_outcome = len(self.outcomes) == 1 and "{action}" not in self.outcomes[0]
        return bool(self.action or self.probability or one_outcome)
