"""Break the service under load while its callers retry, and hold its books against theirs."""

import random
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import tightrope as tr
from benchmarks.service.processes import Server, wait_until
from tightrope.service.journal import entries
from tightrope.service.stores.opening import open_store

HOLDS = {"small": 2, "large": 8}
PROBLEM = f"""
kind = "dispatch"
actions = ["small", "large"]
context = {{ subject = "category", words = "number" }}

[constraints.spend]
at_most = 1
hard = true
late = true
hold = {{ small = {HOLDS["small"]}, large = {HOLDS["large"]} }}
"""
"""Even the small action costs more than a round earns, so the limit always binds."""


def problem_in(folder: Path) -> Path:
    (path := folder / "router.toml").write_text(PROBLEM)
    return path


class Callers:
    """Threads that decide, give feedback and cancel, and note all that was acknowledged."""

    def __init__(self, urls: Sequence[str], seed: int) -> None:
        self.urls, self._seed, self.done = list(urls), seed, threading.Event()
        self.decisions: list[tuple[str, str | None]] = []
        self.bills: list[tuple[str, float]] = []
        self.cancelled: list[str] = []

    def call(self, number: int) -> None:
        chance, waiting = random.Random(f"{self._seed} {number}"), list[tuple[str, str]]()
        urls = self.urls[number % len(self.urls) :] + self.urls[: number % len(self.urls)]
        with tr.Client(urls, "router", timeout=300) as router:
            while waiting or not self.done.is_set():
                if waiting and (self.done.is_set() or chance.random() < 0.5):
                    self._end(router, *waiting.pop(chance.randrange(len(waiting))), chance)
                    continue
                rows = [{"subject": chance.choice("abc"), "words": chance.random()} for _ in range(3)]
                made = router.decide_many(rows) if chance.random() < 0.2 else [router.decide(rows[0])]
                self.decisions += [(decision.id, decision.action) for decision in made]
                waiting += [(decision.id, decision.action) for decision in made if decision.action]

    def _end(self, router: tr.Client, id: str, action: str, chance: random.Random) -> None:
        if chance.random() < 0.1:
            router.cancel(id)
            self.cancelled.append(id)
        else:
            bill = HOLDS[action] - chance.randrange(2)
            router.learn(id, float(action == "large"), usage={"spend": bill})
            self.bills.append((id, bill))

    def wait_for_more(self, decisions: int = 1) -> None:
        wanted = len(self.decisions) + decisions
        wait_until(lambda: len(self.decisions) >= wanted or self.done.is_set())


@contextmanager
def under_load(urls: Sequence[str], seed: int, threads: int = 8) -> Iterator[Callers]:
    """On leaving, the callers finish what they began. Any error that one met is raised."""
    callers = Callers(urls, seed)
    with ThreadPoolExecutor(threads) as pool:
        calls = [pool.submit(callers.call, number) for number in range(threads)]
        for call in calls:
            call.add_done_callback(lambda call: callers.done.set())
        try:
            yield callers
        finally:
            callers.done.set()
    for call in calls:
        call.result()


def kills_at_random(servers: Sequence[Server], callers: Callers, kills: int, seed: int) -> Iterator[int]:
    """Each kill comes while requests are being answered. Now and then the next start is cut short too."""
    chance = random.Random(seed)
    for kill in range(1, kills + 1):
        callers.wait_for_more(chance.randrange(1, 100))
        time.sleep(chance.uniform(0, 0.1))
        (victim := chance.choice(servers)).stop()
        if len(servers) > 1:
            callers.wait_for_more(20)
        began = time.monotonic()
        victim.start()
        if chance.random() < 0.1:
            took = time.monotonic() - began
            victim.stop()
            victim.launch()
            time.sleep(took * chance.random())
            victim.stop()
            victim.start()
        yield kill


def faults(callers: Callers, store: str) -> list[str]:
    """Where the service's accounts, or a plain recount of its journal, differ from what callers were told."""
    with tr.Client(callers.urls, "router") as router:
        account, rounds, pending = router.accounts["spend"], router.rounds, router.pending
    with closing(open_store(store, read_only=True)) as opened, opened.transaction():
        journal = [entries.decode(entry) for _, _, entry in opened.entries_after("router", 0)]
    decisions, bills, cancelled, held, balance, lowest = [], [], [], {}, 0.0, 0.0
    for entry in journal:
        for choice in entry.choices if isinstance(entry, entries.Dispatched) else ():
            decisions.append((choice.id, choice.action))
            held[choice.id] = HOLDS.get(choice.action, 0)
            balance += 1 - held[choice.id]
            lowest = min(lowest, balance)
        for lesson in entry.lessons if isinstance(entry, entries.Learned) else ():
            bills.append((lesson.id, lesson.usage["spend"]))
            balance += held[lesson.id] - lesson.usage["spend"]
        if isinstance(entry, entries.Cancelled):
            cancelled.append(entry.id)
            balance += held[entry.id] - 1
    checks = {
        "the journal's decisions are not those acknowledged": sorted(decisions) == sorted(callers.decisions),
        "the journal's feedback is not that acknowledged": sorted(bills) == sorted(callers.bills),
        "the journal's cancellations are not those acknowledged": sorted(cancelled)
        == sorted(callers.cancelled),
        "an id was issued twice": len(dict(callers.decisions)) == len(callers.decisions),
        "the rounds are miscounted": rounds == len(callers.decisions),
        "the usage is miscounted": account.used == sum(bill for _, bill in callers.bills),
        "the balance is miscounted": account.balance == balance,
        "a hold is left": account.held == pending == 0,
        "the hard limit was broken": lowest == account.breaches == account.worst_shortfall == 0,
        "the limit never bound": any(action is None for _, action in decisions) and bool(bills),
    }
    return [fault for fault, sound in checks.items() if not sound]
