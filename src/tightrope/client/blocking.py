"""The client whose calls wait for their answers."""

import time as clock
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import httpx

from tightrope.client import calls
from tightrope.client.accounts import RemoteAccounts, is_whole
from tightrope.client.attempts import Answer, Attempts, Target
from tightrope.client.calls import Call, Result
from tightrope.client.connections import Connections
from tightrope.ledger.calendar import Time
from tightrope.problem.values import PerItem
from tightrope.rows.arguments import Row, Usage
from tightrope.service.messages import PastDecision
from tightrope.types import AccountStatement, Decision


class Client:
    """One served policy. It is safe to share between threads, and to inherit through a fork.

    Each write has an idempotency key of its own, and is sent again with it until it is answered, so that it
    counts once. After `timeout` seconds with no answer, `ServiceError` is raised: the write may have happened.

    Parameters
    ----------
    url
        The service, such as "http://127.0.0.1:8080"; or several replicas, which are tried in turn.
    policy
        The policy's name.
    token
        By default, `TIGHTROPE_TOKEN` from the environment.
    timeout
        The seconds that one call may take, with all its retries.

    Examples
    --------
    Nothing is sent until the first call.

    >>> with Client("http://127.0.0.1:8080", "router", timeout=2) as router:
    ...     router
    <tightrope.Client of 'router'>
    """

    def __init__(
        self, url: str | Sequence[str], policy: str, *, token: str | None = None, timeout: float = 30.0
    ) -> None:
        self._target = Target(url, policy, token, timeout)
        self._connections = Connections(self._target.uses_tls)

    def __repr__(self) -> str:
        return f"<tightrope.Client of {self._target.policy!r}>"

    @property
    def accounts(self) -> Mapping[str, AccountStatement]:
        """Every account, by name. With over 1,000 keys, each is read only when it is asked for."""
        status = self._make(calls.status())
        return status.constraints if is_whole(status) else RemoteAccounts(status, self._make)

    @property
    def rounds(self) -> int:
        return self._make(calls.status()).rounds

    @property
    def pending(self) -> int:
        return self._make(calls.status()).pending

    def decide(
        self, row: Row | None = None, *, explain: bool = False, ahead: Mapping[str, Any] | None = None
    ) -> Any:
        """Choose an action for one job, and pay or hold its usage; or choose one round's allocation.

        The answer is what a `Dispatcher` or an `Allocator` would give.

        Parameters
        ----------
        row
            The job's values, by column.
        explain
            Whether a decision carries each action's `Option`, or an allocation its reasons.
        ahead
            For allocate: by column, its next values.
        """
        return self._make(calls.decide(row, explain, ahead))

    def decide_many(self, rows: Iterable[Row], *, explain: bool = False) -> list[Decision]:
        """Decide several jobs in order. If one row is bad, none is decided.

        Parameters
        ----------
        rows
            A list of rows, or a frame.
        explain
            Whether a decision carries each action's `Option`.
        """
        return self._make(calls.decide_many(rows, explain)).decisions

    def record(
        self,
        row: Row | None,
        action: str,
        probability: float | None = None,
        *,
        enforce: bool = False,
        explain: bool = False,
    ) -> Decision:
        """Book an action that someone else chose. Its `suggested` is what the policy would have chosen.

        Parameters
        ----------
        row, explain
            As in `decide`.
        action
            The action that was taken.
        probability
            The chance that it had, if that is known.
        enforce
            Decline the job if the action would break a hard limit. Otherwise it is booked, as a breach.
        """
        return calls.as_decision(self._make(calls.record(row, action, probability, enforce, explain)))

    def settle(self, id: str, usage: Usage | None = None, *, aliases: Sequence[str] = ()) -> None:
        """Give a decision its bill, which ends its holds, and leave it open for its reward.

        Parameters
        ----------
        id
            The `id` of a pending decision.
        usage
            Late usage, by constraint. A hold that gets none is charged in full.
        aliases
            Further ids that `rate` will take for it, such as the one that a provider gave its answer.
        """
        self._make(calls.settle(id, usage, aliases))

    def rate(self, id: str, reward: float | None = None, *, cost: float | None = None) -> None:
        """Give a decision its whole reward. If someone else is still to send its bill, this waits for that.

        Parameters
        ----------
        id
            The `id` of a decision, or one of its aliases.
        reward, cost
            The outcome: whichever of the two the problem has.
        """
        self._make(calls.rate(id, reward, cost))

    def look_up(self, id: str) -> PastDecision:
        """A past decision: its `time`, `row`, `action`, `probability`, `state`, `usage`, and `reward` or `cost`.

        Parameters
        ----------
        id
            The `id` of a decision that the store still keeps.
        """
        return self._make(calls.look_up(id))

    def delete_key(self, account: str) -> None:
        """Delete a key with its data, in the policy and in the store's journal.

        Parameters
        ----------
        account
            One of the key's accounts, such as "team[search]".
        """
        self._make(calls.delete_key(account))

    def learn(
        self,
        id: str,
        reward: float | Mapping[str, Any] | None = None,
        *,
        cost: float | None = None,
        usage: Usage | None = None,
        final: bool = True,
    ) -> None:
        """Give a decision its feedback. Parts add up until one is `final`.

        For an allocate policy, call it as `learn(id, row)`, with the round's row and nothing else.

        Parameters
        ----------
        id
            The `id` of a pending decision.
        reward, cost
            The outcome: whichever of the two the problem has.
        usage
            What it used, by late constraint.
        final
            Whether this ends the decision. If not, more may follow.
        """
        self._make(calls.learn(id, reward, cost, usage, final))

    def learn_many(
        self,
        ids: Sequence[str],
        reward: Iterable[float | None] | None = None,
        *,
        cost: Iterable[float | None] | None = None,
        usage: Mapping[str, Iterable[float | None]] | None = None,
        final: bool = True,
    ) -> None:
        """Give several decisions their feedback. If one entry is bad, none is taken.

        Parameters
        ----------
        ids
            The `id` of each decision.
        reward, cost, usage, final
            As for `learn`, with a list in place of each number.
        """
        self._make(calls.learn_many(ids, reward, cost, usage, final))

    def cancel(self, id: str) -> None:
        """Take back a pending decision.

        Parameters
        ----------
        id
            The `id` of a pending decision.
        """
        self._make(calls.cancel(id))

    def correct(self, account: str, amount: float, *, reason: str, time: Time | None = None) -> None:
        """Add `amount` to an account's usage, in the period that has `time`.

        Parameters
        ----------
        account
            Its name in `accounts`.
        amount
            In the units of its usage; negative for a refund.
        reason
            Kept with the correction.
        time
            When the usage happened. By default, now.
        """
        self._make(calls.correct(account, amount, reason, time))

    def set_limit(self, name: str, allowance: PerItem | None) -> None:
        """Change the allowance of a constraint or an account.

        Parameters
        ----------
        name
            A constraint, or one account of it.
        allowance
            The new allowance, as the problem would state it. For a key's account, None ends its override.
        """
        self._make(calls.set_limit(name, allowance))

    def rewind(self, time: Time, *, reason: str) -> None:
        """Take the policy's clock back to `time`, after a wrong one has moved it ahead.

        Parameters
        ----------
        time
            The right time.
        reason
            Kept among the corrections.
        """
        self._make(calls.rewind(time, reason))

    def close(self) -> None:
        """Close the idle connections. The client can still be used."""
        self._connections.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _make(self, call: Call[Result]) -> Result:
        attempts = Attempts(self._target, call)
        for pause in attempts:
            if pause:
                clock.sleep(pause)
            try:
                answer = self._send(attempts.request())
            except (httpx.RequestError, ConnectionError) as error:
                attempts.failed(error)
            else:
                if (result := attempts.read(answer)) is not None:
                    return result
        raise attempts.given_up()

    def _send(self, request: httpx.Request) -> Answer:
        return self._connections.send(request)
