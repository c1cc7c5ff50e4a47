"""The ledger's rules in fractions. A balance is never stored across periods: it is added up afresh."""

from collections import defaultdict
from dataclasses import dataclass, field
from fractions import Fraction


@dataclass
class PlainAccount:
    allowance: Fraction
    period: int | None
    """Seconds; None for an allowance per round."""
    sign: int = 1
    overdraft: Fraction = Fraction(0)
    carry: Fraction | None = None
    used: Fraction = Fraction(0)
    held: Fraction = Fraction(0)
    running: Fraction = Fraction(0)
    grants: dict = field(default_factory=dict)
    charges: dict = field(default_factory=lambda: defaultdict(Fraction))

    def kept(self, balance):
        return balance if self.carry is None else min(balance, self.carry)

    @property
    def balance(self):
        if self.period is None:
            return self.running
        balance = Fraction(0)
        for index, grant in self.grants.items():
            balance = self.kept(balance) + self.sign * (grant - self.charges[index])
        return balance

    def reach(self, time):
        if self.period is not None:
            for index in range(max(self.grants, default=time // self.period), time // self.period + 1):
                self.grants.setdefault(index, self.allowance)

    def set_limit(self, allowance):
        self.allowance = allowance
        if self.grants:
            self.grants[max(self.grants)] = allowance

    def admits(self, charge):
        earned = self.allowance if self.period is None else 0
        return charge == 0 or self.balance + earned - charge >= -self.overdraft

    def enter(self, time, *, earned=0, used=0, held=0):
        self.used += used
        self.held += held
        if self.period is None:
            self.running = self.kept(self.running + self.sign * (earned - used - held))
        else:
            self.charges[time // self.period] += used + held

    def cancel(self, time, *, earned, used, held):
        permitted = max(self.running + self.sign * (used + held) + self.overdraft, 0)
        taken = min(earned, permitted) if self.sign > 0 else earned
        self.enter(time, earned=-taken, used=-used, held=-held)

    def rewind(self, time):
        if self.period is not None:
            now = time // self.period
            for index in [index for index in self.grants if index > now]:
                self.charges[now] += self.charges.pop(index, 0)
                del self.grants[index]
                self.grants[now] = self.allowance
