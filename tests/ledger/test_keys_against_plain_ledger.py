"""Any mix of operations on stacked keyed limits agrees with one plain account for each key."""

import random
from dataclasses import dataclass
from fractions import Fraction

import pytest

import tightrope as tr
from tests.ledger.plain_ledger import PlainAccount

USAGE = {"cheap": Fraction(3, 10), "dear": Fraction(11, 10)}
KEYS = {"team": ["red", "Red", "blue"], "user": ["ann", "bob", "7"]}
PERIODS = {"round": None, "minute": 60, "run": 10**9}
TIMEOUT = 100


@dataclass
class Waiting:
    ids: list
    time: int
    accounts: dict
    """By constraint: the plain account, what it earned, and what it was charged."""
    holding: bool = True


class Books:
    """A company's limit, a team's late one and a user's known one, on a straight and a restarted dispatcher."""

    def __init__(self, seed, per, path):
        self.random, self.per, self.path = random.Random(seed), per, path
        scale = {"round": 1, "minute": 4, "run": 20}[per]
        self.defaults = {"company": Fraction(scale * 2), "team": Fraction(scale, 2), "user": Fraction(scale)}
        self.overdraft = Fraction(seed % 2, 2)
        self.carry = None if per == "run" or seed % 3 else Fraction(13, 10)
        amounts = {action: float(amount) for action, amount in USAGE.items()}
        terms = {
            "per": per,
            "hard": True,
            "overdraft": float(self.overdraft),
            "carry": self.carry and float(self.carry),
        }
        constraints = {
            "company": tr.AtMost(float(self.defaults["company"]), usage=amounts, **terms),
            "team": tr.AtMost(float(self.defaults["team"]), late=True, hold=amounts, by="team", **terms),
            "user": tr.AtMost(float(self.defaults["user"]), usage=amounts, by="user", **terms),
        }
        self.routers = [
            tr.Dispatcher(
                list(USAGE),
                constraints=constraints,
                policy={"name": "auto", "explore": 0.3},
                timeout=TIMEOUT,
                horizon=10_000,
            )
            for _ in range(2)
        ]
        self.now, self.plain, self.overrides, self.waiting = 6000, {}, set(), []
        self.account("company")
        self.advance(0)

    def tenths(self, least, most):
        return Fraction(self.random.randint(least, most), 10)

    def any_key(self):
        constraint = self.random.choice(list(KEYS))
        return f"{constraint}[{self.random.choice(KEYS[constraint])}]"

    def account(self, name):
        if name not in self.plain:
            kept = Fraction(0) if self.carry is None and self.per == "minute" else self.carry
            allowance = self.defaults[name.partition("[")[0]]
            self.plain[name] = PlainAccount(allowance, PERIODS[self.per], 1, self.overdraft, kept)
            self.plain[name].reach(self.now)
        return self.plain[name]

    def reach(self, seconds):
        self.now += seconds
        for account in self.plain.values():
            account.reach(self.now)

    def close_hold(self, job, usage=None):
        account, earned, held = job.accounts["team"]
        usage = held if usage is None else usage
        account.enter(job.time, used=usage, held=-held)
        job.accounts["team"], job.holding = (account, earned, usage), False

    def expire(self):
        while self.waiting and self.now - self.waiting[0].time > TIMEOUT:
            if (job := self.waiting.pop(0)).holding:
                self.close_hold(job)

    def advance(self, seconds=None):
        self.reach(self.random.choice([10, 45, 130]) if seconds is None else seconds)
        for router in self.routers:
            router.advance(self.now)
        self.expire()

    def decide(self):
        self.reach(self.random.choice([0, 0, 1, 5, 20]))
        row = {column: self.random.choice(keys) for column, keys in KEYS.items()}
        names = {"company": "company"} | {column: f"{column}[{key}]" for column, key in row.items()}
        accounts = {constraint: self.account(name) for constraint, name in names.items()}
        straight, resumed = (router.decide(row, time=self.now, explain=True) for router in self.routers)
        assert (straight.action, straight.explanation) == (resumed.action, resumed.explanation)
        barring = {
            action: {names[each] for each, account in accounts.items() if not account.admits(amount)}
            for action, amount in USAGE.items()
        }
        for action, option in straight.explanation.items():
            assert option.barred_by in (barring[action] or {None})
        assert straight.action in ({action for action in USAGE if not barring[action]} or {None})
        assert straight.action or straight.declined_by in barring["dear"]
        charge = USAGE.get(straight.action, 0)
        for constraint, account in accounts.items():
            kind = "held" if constraint == "team" else "used"
            account.enter(self.now, earned=account.allowance, **{kind: charge})
        if straight.action:
            booked = {each: (account, account.allowance, charge) for each, account in accounts.items()}
            self.waiting.append(Waiting([straight.id, resumed.id], self.now, booked))
        self.expire()

    def bill(self):
        if self.waiting:
            job = self.random.choice(self.waiting)
            usage, call = self.tenths(0, 14), self.random.choice(["part", "final", "settle"])
            bill = {"team": float(usage)} if job.holding else None
            for router, id in zip(self.routers, job.ids, strict=True):
                if call == "settle":
                    router.settle(id, bill)
                else:
                    router.learn(id, float(usage), usage=bill, final=call == "final")
            if job.holding:
                self.close_hold(job, usage)
            if call != "part":
                self.waiting.remove(job)

    def cancel(self):
        if self.waiting:
            job = self.waiting.pop(self.random.randrange(len(self.waiting)))
            for router, id in zip(self.routers, job.ids, strict=True):
                router.cancel(id)
            for constraint, (account, earned, charged) in job.accounts.items():
                held = charged if job.holding and constraint == "team" else 0
                account.cancel(job.time, earned=earned, used=charged - held, held=held)

    def correct(self):
        name, amount = self.any_key(), self.tenths(-10, 20)
        for router in self.routers:
            router.correct(name, float(amount), reason="audit")
        self.account(name).enter(self.now, used=amount)

    def override(self):
        name, allowance = self.any_key(), self.random.choice([None, self.tenths(0, 50)])
        for router in self.routers:
            router.set_limit(name, None if allowance is None else float(allowance))
        self.overrides = self.overrides - {name} if allowance is None else self.overrides | {name}
        default = self.defaults[name.partition("[")[0]]
        self.account(name).set_limit(default if allowance is None else allowance)

    def change_default(self):
        constraint = self.random.choice(list(KEYS))
        self.defaults[constraint] = allowance = self.defaults[constraint] + self.tenths(-1, 5)
        for router in self.routers:
            router.set_limit(constraint, float(allowance))
        for name, account in self.plain.items():
            if name.startswith(constraint) and name not in self.overrides:
                account.set_limit(allowance)

    def delete(self):
        if (name := self.any_key()) in self.plain:
            for router in self.routers:
                router.delete_key(name)
            del self.plain[name]
            self.overrides.discard(name)

    def restart(self):
        self.routers[1].save(self.path)
        self.routers[1] = tr.load(self.path)

    def check(self, after):
        straight, resumed = self.routers
        accounts = straight.accounts
        assert accounts == resumed.accounts, after
        assert accounts.keys() == self.plain.keys(), after
        assert straight.pending == resumed.pending == len(self.waiting), after
        for name, plain in self.plain.items():
            found = [accounts[name].balance, accounts[name].used, accounts[name].held]
            expected = [float(plain.balance), float(plain.used), float(plain.held)]
            assert found == pytest.approx(expected, abs=1e-11), f"{name} after {after}"


WEIGHTS = {
    "decide": 16,
    "bill": 7,
    "cancel": 2,
    "advance": 2,
    "correct": 1,
    "override": 2,
    "change_default": 1,
    "delete": 1,
    "restart": 1,
}


@pytest.mark.parametrize("per", PERIODS)
@pytest.mark.parametrize("seed", range(4))
def test_keyed_accounts_agree_with_plain_ones(per, seed, tmp_path):
    books = Books(seed, per, tmp_path / "state")
    for operation in books.random.choices(list(WEIGHTS), list(WEIGHTS.values()), k=100):
        getattr(books, operation)()
        books.check(operation)
