"""What is amiss in a replica, for /healthz and /metrics."""

from typing import NamedTuple


class PolicyCondition(NamedTuple):
    is_up: bool
    is_snapshot_failing: bool
    failed_snapshots: int
    seconds_ahead: float


class Condition(NamedTuple):
    is_writable: bool
    clock_jump: float
    clock_gap_at_start: float
    clock_warnings: list[str]
    policies: dict[str, PolicyCondition]

    def warnings(self) -> list[str]:
        """They name no policy, since /healthz needs no token."""
        found, policies = list(self.clock_warnings), self.policies.values()
        if ahead := max(policy.seconds_ahead for policy in policies):
            found.append(f"a ledger is {ahead:,.0f} s ahead of the clock; if the clock is right, rewind it")
        if not all(policy.is_up for policy in policies):
            found.append("a policy cannot be loaded; the log has the cause")
        if any(policy.is_snapshot_failing for policy in policies):
            found.append("a snapshot has failed, so the journal grows; the log has the cause")
        return found
