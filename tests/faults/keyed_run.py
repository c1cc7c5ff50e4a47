"""The fault simulation with keys: a daily budget for each team, stacked on a rate for each user."""

from fractions import Fraction

import tightrope as tr
from tests.faults.simulation import DAY, MOST_PENDING, TIMEOUT, WILD, Run
from tests.ledger.plain_ledger import PlainAccount


class KeyedRun(Run):
    def constraints(self):
        self.settled = []
        return {
            "team": tr.AtMost(12, by="team", per="day", late=True, hold=2, hard=True, carry=self.carry),
            "user": tr.AtMost(1, by="user", usage={"a": 0.5, "b": 3}, hard=True, carry=4),
        }

    def plain_accounts(self):
        return {}

    def choose_keys(self):
        return {
            "timeout": TIMEOUT,
            "max_pending": MOST_PENDING,
            "reward_timeout": 400 * DAY,
            "sticky": "user",
        }

    def new_policy(self):
        return tr.Dispatcher(["a", "b"], constraints=self.stated, **self.keys)

    def account(self, name):
        if name not in self.twin:
            is_team = name.startswith("team")
            terms = (12, DAY, 1, 0, self.carry) if is_team else (1, None, 1, 0, 4)
            self.twin[name] = PlainAccount(*terms)
            self.twin[name].reach(self.latest)
        return self.twin[name]

    def step(self):
        self.now += self.random.choice([0, 60, 600, 3600, DAY // 3] * 8 + [3 * DAY])
        moves = (
            [self.play] * 8 + [self.feedback] * 6 + [self.rate_late, self.slip, self.set_limit, self.delete]
        )
        self.random.choice([*moves, self.restart, self.wrong_clock, self.change_file])()
        self.check()
        assert self.calm.accounts.keys() == self.twin.keys()

    def play(self, sizes=(1, 1, 2, 12)):
        rows = [
            {"team": self.random.choice("aAbc"), "user": self.random.randrange(40)}
            for _ in range(self.random.choice(sizes))
        ]
        if recorded := len(rows) == 1 and self.random.random() < 0.3:
            decisions = [self.call(lambda policy: policy.record(rows[0], "b", 0.5, time=self.now))]
        else:
            decisions = self.call(lambda policy: policy.decide_many(rows, time=self.now))
        self.reach(self.now)
        for decision, row in zip(decisions, rows, strict=True):
            team, user = self.account(f"team[{row['team']}]"), self.account(f"user[{row['user']}]")
            paid = {"a": Fraction(1, 2), "b": 3, None: 0}[decision.action]
            fits = team.admits(2) and user.admits(paid or Fraction(1, 2))
            assert recorded or fits == (decision.action is not None), "the guard was wrong"
            team.enter(self.latest, held=2 * bool(paid))
            user.enter(self.latest, earned=1, used=paid)
            if paid:
                self.open[decision.id] = [self.latest, team, user, paid, True]
            for id, (time, *_) in list(self.open.items()):
                if len(self.open) > MOST_PENDING or self.latest - time > TIMEOUT:
                    self.bill(id, 2)

    def bill(self, id, amount):
        time, team, _, _, holding = self.open.pop(id)
        if holding:
            team.enter(time, used=Fraction(amount), held=-2)
        self.settled.append(id)

    def feedback(self):
        if self.open:
            id, amount = self.random.choice(list(self.open)), self.amount(0)
            time, team, user, paid, holding = self.open[id]
            if holding and self.random.random() < 0.2:
                self.call(lambda policy: policy.cancel(id))
                team.enter(time, held=-2)
                user.cancel(time, earned=1, used=paid, held=0)
                del self.open[id]
            else:
                self.call(lambda policy: policy.settle(id, {"team": amount if holding else None}))
                self.bill(id, amount)

    def rate_late(self):
        if self.settled:
            id = self.settled.pop(self.random.randrange(len(self.settled)))
            self.call(lambda policy: policy.learn(id, 0.5))

    def slip(self):
        name, wild = f"team[{self.random.choice('aAbcd')}]", self.random.choice(WILD)
        for amount in (wild, -wild):
            self.call(lambda policy, amount=amount: policy.correct(name, amount, reason="test"))
        self.account(name)

    def set_limit(self):
        name, allowance = f"team[{self.random.choice('aAbcd')}]", self.random.choice([4, 20, 1e18, None])
        self.call(lambda policy: policy.set_limit(name, allowance))
        self.account(name).set_limit(Fraction(allowance or 12))

    def delete(self):
        if self.twin:
            name = self.random.choice(list(self.twin))
            self.call(lambda policy: policy.delete_key(name))
            del self.twin[name]

    def wrong_clock(self):
        self.play()
        right, self.now = self.now, self.now + 40 * DAY
        self.play()
        self.call(lambda policy: policy.rewind(right, reason="test"))
        self.now = self.latest = right
        for account in self.twin.values():
            account.rewind(right)
        for decision in self.open.values():
            decision[0] = min(decision[0], right)

    def change_file(self):
        for constraints in ({"user": self.stated["user"]}, self.stated):
            self.call(lambda policy, constraints=constraints: policy.configure(constraints=constraints))
        for decision in self.open.values():
            if decision[4]:
                decision[1].used, decision[1].held, decision[4] = (
                    decision[1].used + 2,
                    decision[1].held - 2,
                    False,
                )
