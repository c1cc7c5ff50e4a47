"""Random calls, wild values, clock moves, restarts and changed problems, with exceptions injected into them.

Each call is made on two copies of a policy. One is left in peace, and is held to a ledger in exact fractions.
The other is interrupted, and must then be the same as the first, either at once or after one retry.

    python -m tests.faults 10000
"""

import itertools
import math
import random
import tempfile
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from unittest import mock

import numpy as np

import tightrope as tr
from tests.faults.interrupts import Injected, Interrupter, is_free
from tests.ledger.plain_ledger import PlainAccount

DAY, START, TIMEOUT, MOST_PENDING = 86_400, 20_000 * 86_400, 90_000, 40
WILD = [2.0**63, 1e100, 1e50, 1e15 + 0.25, 3e9, -(2.0**63), -1e30]
CALLS_PER_RUN = 150


@dataclass
class Open:
    time: int
    earned: Fraction
    paid: dict
    held: Fraction | None


class Run:
    """The accounts are `daily`, `rate` (per round, with carry) and `soft` (per round, with none)."""

    def __init__(self, seed, folder):
        self.random, self.folder, self.faults = random.Random(seed), folder, 0
        self.now = self.latest = START
        self.carry = self.random.choice([0, 10])
        self.stated = self.constraints()
        self.twin = self.plain_accounts()
        self.dormant, self.slips, self.open = {}, [], {}
        self.keys = self.choose_keys()
        self.calm, self.troubled = (self.with_issuer(seed, self.new_policy) for _ in range(2))
        self.play()

    def with_issuer(self, issuer, make):
        with mock.patch("secrets.randbits", return_value=issuer):
            return make()

    def plain_accounts(self):
        return {name: self.plain(name) for name in self.stated}

    def plain(self, name):
        constraint = self.stated[name]
        carry = {"daily": self.carry, "rate": 4, "soft": None}[name]
        allowance = Fraction(0 if isinstance(constraint.allowance, str) else constraint.allowance)
        return PlainAccount(
            allowance, DAY if name == "daily" else None, 1, Fraction(constraint.overdraft), carry
        )

    def amount(self, wild=0.04):
        return self.random.choice(WILD) if self.random.random() < wild else self.random.randrange(1, 9) / 4

    def call(self, make):
        """Returns the calm copy's answer."""
        before = self.seen(self.troubled)
        with Interrupter() as counter:
            answer = make(self.calm)
        error = self.random.choice([Injected, KeyboardInterrupt, TimeoutError])
        again = self.random.choice([None, None, self.random.randrange(1, 40)])
        with Interrupter(self.random.randint(1, counter.events), error, again) as interrupter:
            make(self.troubled)
        self.faults += interrupter.fired > 0
        assert is_free(self.troubled), "the lock is still held"
        if not self.are_the_same():
            assert self.seen(self.troubled) == before, "the call was neither whole nor undone"
            make(self.troubled)
            assert self.are_the_same(), "the undone call left a trace"
        return answer

    def seen(self, policy):
        return policy.rounds, policy.accounts, policy.corrections, policy.problem, policy._engine.waiting

    def are_the_same(self):
        left, right = (
            policy._snapshot(policy._recover() or policy._engine) for policy in (self.calm, self.troubled)
        )
        for snapshot in (left, right):
            if snapshot.details.get("open_decision"):
                del snapshot.details["open_decision"]["id"]
        return (left.problem, left.details, left.parts) == (
            right.problem,
            right.details,
            right.parts,
        ) and all(
            np.array_equal(array, right.arrays[name], equal_nan=True) for name, array in left.arrays.items()
        )

    def check(self):
        for name, account in self.calm.accounts.items():
            plain = self.twin[name]
            assert math.isclose(account.used, plain.used, rel_tol=2**-52), name
            assert account.held == plain.held, name
            # A balance within rounding of 0 is shown as 0, and one within rounding of `carry` is not clipped.
            rounding = 2**-19 * max(abs(plain.allowance), 2) if account.balance == 0 else 1e-14
            assert math.isclose(account.balance, plain.balance, rel_tol=2**-52, abs_tol=rounding), name

    def reach(self, time):
        self.latest = max(self.latest, time)
        for account in self.twin.values():
            account.reach(self.latest)

    def step(self):
        self.now += self.random.choice([0, 60, 600, 600, 3600, DAY // 3] * 8 + [3 * DAY])
        moves = [self.play] * 8 + [self.correct, self.mend, self.mend, self.set_limit, self.restart]
        self.random.choice([*moves, self.wrong_clock, self.change_file, *self.other_moves()])()
        self.check()

    def correct(self):
        name = self.random.choice(list(self.twin))
        self.enter(
            name, self.amount(0.3) * (1 if name == "rate" else self.random.choice([1, -1])), self.latest
        )

    def enter(self, name, amount, time, mending=False):
        amount = amount if mending or name != "rate" else abs(amount)
        self.call(lambda policy: policy.correct(name, amount, reason="test", time=time))
        self.twin[name].enter(time, used=Fraction(amount))
        if not mending:
            self.note_slip(name, amount, time)

    def note_slip(self, name, amount, time):
        if abs(amount) > 1e6:
            self.slips.append((name, amount, time))

    def mend(self):
        if self.slips:
            name, amount, time = self.slips.pop(self.random.randrange(len(self.slips)))
            if name in self.twin and self.latest - time < 30 * DAY:
                self.enter(name, -amount, time, mending=True)

    def set_limit(self):
        if "daily" in self.twin:
            allowance = self.random.choice([8, 20, 20, 40, 1e18])
            self.call(lambda policy: policy.set_limit("daily", allowance))
            self.twin["daily"].set_limit(Fraction(allowance))
            self.stated["daily"] = self.calm.problem.constraints["daily"]

    def restart(self):
        path, issuer = self.folder / "policy.state", self.random.getrandbits(48)
        self.troubled.save(path)
        with Interrupter(self.random.randint(1, 3000)) as interrupter:
            self.troubled.save(path)
        self.faults += interrupter.fired
        self.troubled = self.with_issuer(issuer, lambda: tr.load(path))
        self.with_issuer(issuer, self.calm._claim)
        assert self.are_the_same(), "the file does not hold the whole policy"

    def wrong_clock(self):
        right, self.now = self.now, self.now + self.random.choice([2, 40]) * DAY
        for _ in range(self.random.randint(1, 3)):
            self.play()
        self.call(lambda policy: policy.rewind(right, reason="test"))
        self.now = self.latest = right
        for account in self.twin.values():
            account.rewind(right)
        for decision in self.open.values():
            decision.time = min(decision.time, right)
        self.slips = [(name, amount, min(time, right)) for name, amount, time in self.slips]

    def change_file(self):
        """Start with a file that lacks a constraint; then go back to the right one."""
        name = self.random.choice(list(self.stated))
        self.call(
            lambda policy: policy.configure(constraints={n: c for n, c in self.stated.items() if n != name})
        )
        account = self.twin.pop(name)
        account.used, account.held = account.used + account.held, Fraction(0)
        for decision in self.open.values():
            decision.paid.pop(name, None)
            decision.held = None if name == "daily" else decision.held
            decision.earned = 0 if name == "rate" else decision.earned
        self.now += self.random.choice([0, DAY])
        self.play()
        self.call(lambda policy: policy.configure(constraints=self.stated))
        self.twin[name] = account
        self.play()


class DispatchRun(Run):
    def constraints(self):
        return {
            "daily": tr.AtMost(20, per="day", late=True, hold=2, hard=True, carry=self.carry),
            "rate": tr.AtMost(1, usage={"a": 0.5, "b": "size"}, hard=True, overdraft=2, carry=4),
            "soft": tr.AtMost(1.25, usage="load"),
        }

    def choose_keys(self):
        policy = self.random.choice([{"name": "auto"}, {"name": "pessimistic-optimistic", "V": 10}])
        return {"policy": policy, "timeout": TIMEOUT, "max_pending": MOST_PENDING, "default_reward": 0}

    def new_policy(self):
        return tr.Dispatcher(["a", "b"], context={"topic": "category"}, constraints=self.stated, **self.keys)

    def other_moves(self):
        return [self.learn] * 5 + [self.cancel, self.advance]

    def row(self):
        return {"topic": self.random.randrange(60), "size": abs(self.amount()), "load": self.amount()}

    def play(self):
        rows = [self.row() for _ in range(self.random.choice([1, 1, 1, 2, 12]))]
        times = [self.now + 3000 * position for position in range(len(rows))]
        if len(rows) == 1:
            decisions = [self.call(lambda policy: policy.decide(rows[0], time=times[0]))]
        else:
            decisions = self.call(lambda policy: policy.decide_many(rows, time=times))
        for decision, row, time in zip(decisions, rows, times, strict=True):
            self.book(decision, row, time)
        self.now = times[-1]

    def book(self, decision, row, time):
        self.reach(time)

        def charges(action):
            usage = {"daily": 2, "rate": 0.5 if action == "a" else row["size"], "soft": row["load"]}
            return {name: Fraction(usage[name]) for name in self.twin}

        def fits(action):
            return all(
                name == "soft" or self.twin[name].admits(charge) for name, charge in charges(action).items()
            )

        assert fits(decision.action) if decision.action else not (fits("a") or fits("b")), (
            "the guard was wrong"
        )
        paid = charges(decision.action) if decision.action else {}
        held = paid.pop("daily", None)
        for name, account in self.twin.items():
            earned = 0 if name == "daily" else account.allowance
            account.enter(
                self.latest, earned=earned, used=paid.get(name, 0), held=(held or 0) * (name == "daily")
            )
        if decision.action:
            assert decision.id not in self.open
            self.open[decision.id] = Open(self.latest, Fraction("rate" in self.twin), paid, held)
        self.expire()

    def expire(self):
        for id, decision in list(self.open.items()):
            if len(self.open) <= MOST_PENDING and self.latest - decision.time <= TIMEOUT:
                break
            self.settle(id, None)
        assert self.calm.pending == len(self.open) or self.calm._engine.latest_time() > self.latest

    def settle(self, id, bill):
        decision = self.open.pop(id)
        if decision.held is not None:
            used = decision.held if bill is None else Fraction(bill)
            self.twin["daily"].enter(decision.time, used=used, held=-decision.held)
            self.note_slip("daily", float(used), decision.time)
        self.note_slip("soft", float(decision.paid.get("soft", 0)), self.latest)

    def learn(self):
        ids = self.random.sample(list(self.open), min(len(self.open), self.random.choice([1, 1, 6])))
        bills = [None if self.open[id].held is None else self.amount(0.08) for id in ids]
        rewards = [self.random.random() for _ in ids]
        if len(ids) == 1:
            self.call(lambda policy: policy.learn(ids[0], rewards[0], usage={"daily": bills[0]}))
        elif ids:
            self.call(lambda policy: policy.learn_many(ids, rewards, usage={"daily": bills}))
        for id, bill in zip(ids, bills, strict=True):
            self.settle(id, bill)

    def cancel(self):
        if self.open:
            id = max(
                self.open, key=lambda id: (abs(self.open[id].paid.get("soft", 0)) > 1e6, self.random.random())
            )
            self.call(lambda policy: policy.cancel(id))
            decision = self.open.pop(id)
            if decision.held is not None:
                self.twin["daily"].enter(decision.time, held=-decision.held)
            for name, paid in decision.paid.items():
                self.twin[name].cancel(decision.time, earned=self.twin[name].allowance, used=paid, held=0)

    def advance(self):
        self.call(lambda policy: policy.advance(self.now))
        self.reach(self.now)
        self.expire()


class AllocateRun(Run):
    def constraints(self):
        hard = self.random.random() < 0.5
        self.known = "before" if hard else "after"
        return {
            "daily": tr.AtMost(20, per="day", usage={"x": 1}, hard=True, carry=self.carry) if hard else
            tr.AtMost(20, per="day", usage={"x": 1}, carry=self.carry),
            "rate": tr.AtMost(1, usage={"y": 1}, hard=hard, overdraft=2, carry=4),
            "soft": tr.AtMost("room", usage={"x": 1}),
        }  # fmt: skip

    def choose_keys(self):
        return {"known": self.known, "cost": tr.Cost(linear="price_{variable}", quadratic=0.25)}

    def new_policy(self):
        return tr.Allocator({"x": (0, 4), "y": (0, 4)}, constraints=self.stated, **self.keys)

    def other_moves(self):
        return []

    def play(self):
        row = {"price_x": -self.amount(0), "price_y": -self.amount(0), "room": self.amount()}
        if self.known == "before":
            allocation = self.call(lambda policy: policy.decide(row, time=self.now)).allocation
        else:
            allocation = self.call(lambda policy: policy.decide(time=self.now)).allocation
            self.call(lambda policy: policy.learn(policy._engine.open_decision.id, row))
        self.reach(self.now)
        for name, account in self.twin.items():
            used = Fraction(allocation["y" if name == "rate" else "x"])
            if self.known == "before" and name != "soft":
                assert used < 1e-9 or account.admits(used - Fraction(1e-9)), "the guard was wrong"
            earned = {"daily": 0, "rate": account.allowance, "soft": Fraction(row["room"])}[name]
            account.enter(self.latest, earned=earned, used=used)
        if "soft" in self.twin:
            self.note_slip("soft", -row["room"], self.latest)


def simulate(shape, faults, first_seed=0):
    """Runs until at least so many faults have been injected, and returns how many were."""
    injected = 0
    with tempfile.TemporaryDirectory() as folder:
        seeds = itertools.count(first_seed)
        while True:
            seed = next(seeds)
            run = shape(seed, Path(folder))
            for _ in range(CALLS_PER_RUN):
                try:
                    run.step()
                except Exception as error:
                    error.add_note(f"{shape.__name__}, seed {seed}")
                    raise
                if injected + run.faults >= faults:
                    return injected + run.faults
            injected += run.faults
