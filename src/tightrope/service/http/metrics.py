"""Prometheus metrics. Accounts are the policy's, and the same on every replica; counts are this process's."""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence, Set
from itertools import accumulate
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from tightrope.service import messages
from tightrope.service.condition import Condition

CONTENT_TYPE = CONTENT_TYPE_LATEST
_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0)
_DECISIONS = messages.Dispatched, messages.Recorded
_OF_ACCOUNTS = {
    "balance": "What is left, net of holds; negative means behind",
    "price": "The reward or cost at which the policy values one unit of usage",
    "held": "Set aside for late usage",
    "used": "All usage charged",
    "shortfall": "How far the balance is beyond the overdraft",
    "breaches": "Entries that took a hard balance beyond its overdraft",
    "overruns": "Late usages above their hold",
}
_OF_KEYS = {
    "keys": ("keys", "Keys that have an account"),
    "allowance": ("keys_allowance", "All the keys' allowance so far"),
    "used": ("keys_used", "All usage charged to the keys"),
    "held": ("keys_held", "Set aside for the keys' late usage"),
    "short": ("keys_short", "Keys that are beyond their limit"),
    "breaches": ("keys_breaches", "Entries that took a key's hard balance beyond its overdraft"),
    "refused": ("keys_refused", "The keys' jobs that were declined because no action fitted"),
}
_OF_PERIODS = {
    "limit": "The allowance of the present period",
    "spent": "Usage charged for the jobs of the present period",
    "runs_out_seconds": "Until nothing is left at the recent pace; +Inf if not in this period",
    "running_out": "Whether the budget is nearly gone, or half gone and will not last the period",
}
_OF_POLICIES = {"rounds": "Rounds so far", "pending": "Decisions that wait for feedback"}
_OF_CONDITIONS = {
    "is_up": ("policy_up", "Whether the policy can be loaded"),
    "is_snapshot_failing": ("snapshot_failing", "Whether the last snapshot failed"),
    "failed_snapshots": ("snapshot_failures_total", "Snapshots that failed"),
    "seconds_ahead": ("ledger_ahead_seconds", "How far a wrong time has left the ledger ahead of the clock"),
}


class Metrics(Collector):
    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        # Plain numbers, each with one thread that writes it: the library's own would take locks.
        self._latencies: dict[str, list[float]] = {}
        self._requests, self._actions, self._declines = (
            defaultdict[tuple[str, Any], int](int) for _ in range(3)
        )
        self._statuses: Sequence[dict[str, Any]] | None = None
        self._waiting = 0
        self._condition: Condition
        ProcessCollector(registry=self._registry)
        self._registry.register(self)

    def counter_for(self, route: str) -> Callable[[int, float], None]:
        counts_then_sum = self._latencies[route] = [0.0] * (len(_SECONDS) + 2)

        def count(status: int, seconds: float) -> None:
            self._requests[route, status] += 1
            counts_then_sum[bisect_left(_SECONDS, seconds)] += 1
            counts_then_sum[-1] += seconds

        return count

    def count_decisions(self, by_policy: Sequence[tuple[str, Set[str], list[Any]]]) -> None:
        for policy, keyed, answers in by_policy:
            made = [each for each in answers if type(each) in _DECISIONS]
            if len(made) < len(answers):
                made += [
                    one for each in answers if type(each) is messages.Decisions for one in each.decisions
                ]
            for action, count in Counter([each.action for each in made]).items():
                if action is not None:
                    self._actions[policy, action] += count
                    continue
                for account in [each.declined_by or "" for each in made if each.action is None]:
                    # A key is never a label, since there is no bound on their number.
                    constraint = account.partition("[")[0]
                    self._declines[policy, constraint if constraint in keyed else account] += 1

    def render(self, statuses: Sequence[dict[str, Any]] | None, waiting: int, condition: Condition) -> bytes:
        """`statuses` is None if the store could not be read."""
        self._statuses, self._waiting, self._condition = statuses, waiting, condition
        return generate_latest(self._registry)

    def _of_condition(self) -> Iterator[Metric]:
        condition = self._condition
        is_up = self._statuses is not None and condition.is_writable
        for name, meaning, value in (
            ("store_up", "Whether the store answers, and takes writes", is_up),
            ("clock_jump_seconds", "The jump of the clock that is held back", condition.clock_jump),
            (
                "clock_start_gap_seconds",
                "From the last entry to the start, if far",
                condition.clock_gap_at_start,
            ),
        ):
            yield GaugeMetricFamily(f"tightrope_{name}", meaning, value)
        for field, (name, meaning) in _OF_CONDITIONS.items():
            kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            family = kind(f"tightrope_{name}", meaning, labels=["policy"])
            for policy, found in condition.policies.items():
                family.add_metric([policy], getattr(found, field))
            yield family

    def _of_periods(self) -> Iterator[Metric]:
        for name, meaning in _OF_PERIODS.items():
            gauge = GaugeMetricFamily(f"tightrope_{name}", meaning, labels=["policy", "account"])
            for status in self._statuses or ():
                for account, figures in status["gauges"]["accounts"].items():
                    missing = math.nan if name == "limit" else math.inf
                    gauge.add_metric([status["name"], account], figures.get(name, missing))
            yield gauge
        meaning = "Keys whose budget is nearly gone, or half gone and will not last the period"
        gauge = GaugeMetricFamily("tightrope_keys_running_out", meaning, labels=["policy", "constraint"])
        for status in self._statuses or ():
            for constraint, count in status["gauges"]["keys_running_out"].items():
                gauge.add_metric([status["name"], constraint], count)
        yield gauge

    def _of_alarms(self) -> Iterator[Metric]:
        count = GaugeMetricFamily("tightrope_alarms", "Actions that have got worse", labels=["policy"])
        meaning = "How much worse such an action is, in reward or cost a job"
        drops = GaugeMetricFamily("tightrope_worse_by", meaning, labels=["policy", "action"])
        for status in self._statuses or ():
            count.add_metric([status["name"]], len(status["alarms"]))
            for action, drop in status["alarms"].items():
                drops.add_metric([status["name"], action], drop)
        yield from (count, drops)

    def collect(self) -> Iterator[Metric]:
        yield from self._of_alarms()
        yield from self._of_condition()
        yield from self._of_periods()
        yield GaugeMetricFamily("tightrope_waiting", "Requests in the queue", self._waiting)
        latency = HistogramMetricFamily("tightrope_request_seconds", "Time to answer", labels=["route"])
        for route, (*buckets, total) in self._latencies.items():
            bounds = [*map(str, _SECONDS), "+Inf"]
            latency.add_metric([route], list(zip(bounds, accumulate(buckets), strict=True)), total)
        yield latency
        for name, meaning, labels, counts in (
            ("requests", "Requests answered", ["route", "status"], self._requests),
            ("decisions", "Jobs given to an action", ["policy", "action"], self._actions),
            ("declines", "Jobs declined, by the limit in the way", ["policy", "account"], self._declines),
        ):
            counter = CounterMetricFamily(f"tightrope_{name}", meaning, labels=labels)
            for values, count in list(counts.items()):  # The writer's thread may be adding to them.
                counter.add_metric([str(value) for value in values], count)
            yield counter
        for name, meaning in _OF_POLICIES.items():
            gauge = GaugeMetricFamily(f"tightrope_{name}", meaning, labels=["policy"])
            for status in self._statuses or ():
                gauge.add_metric([status["name"]], status[name])
            yield gauge
        for name, meaning in _OF_ACCOUNTS.items():
            gauge = GaugeMetricFamily(f"tightrope_{name}", meaning, labels=["policy", "account"])
            for status in self._statuses or ():
                for account, statement in status["constraints"].items():
                    if account.partition("[")[0] not in status["keys"]:
                        gauge.add_metric([status["name"], account], statement[name] or 0.0)
            yield gauge
        for field, (name, meaning) in _OF_KEYS.items():
            gauge = GaugeMetricFamily(f"tightrope_{name}", meaning, labels=["policy", "constraint"])
            for status in self._statuses or ():
                for constraint, summary in status["keys"].items():
                    gauge.add_metric([status["name"], constraint], summary[field] or 0.0)
            yield gauge
