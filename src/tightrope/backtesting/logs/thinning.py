"""The problem as a thinned run meets it: only a share of the log's rows become rounds."""

from tightrope.errors import InputError
from tightrope.problem import Problem, values
from tightrope.problem.dispatch import per_action


def check_can_be_thinned(problem: Problem) -> None:
    """Refuse what depends on which of the rows come together, since a replay keeps only some."""
    reasons = {"sticky": "a session's jobs would be torn apart"} if problem.sticky else {}
    for name, constraint in problem.constraints.items():
        if constraint.by is not None:
            reasons[f"constraints.{name}.by"] = (
                "most keys would keep too few jobs to show what their limits do"
            )
        if constraint.rolling:
            reasons[f"constraints.{name}.rolling"] = "the bursts that fill a window would be lost"
    for key, reason in reasons.items():
        raise InputError(
            f"{key} cannot be backtested on a log (data.logged): only the rows where the policy agrees with the log "
            f"are replayed, so {reason}. Leave it out, or use a table with every action's outcome"
        )


def thinned(problem: Problem, share: float) -> Problem:
    """Totals for a period or for the run, the horizon and the delay all shrink with the number of rounds."""
    constraints = {}
    for name, constraint in problem.constraints.items():
        constraints[name] = keys = constraint.to_keys()
        if constraint.per == "round":
            continue
        key = f"constraints.{name}.{constraint.key}"
        stated = constraint.allowance
        terms = per_action(problem, key, stated) if constraint.each else [values.single(key, stated)]
        scaled = [share * term for term in terms if not isinstance(term, str)]
        if len(scaled) < len(terms):
            raise InputError(
                f'{key}: on a log, an allowance per "{constraint.per}" must be a number, not a column'
            )
        keys[constraint.key] = scaled if constraint.each else scaled[0]
        keys |= {option: share * keys[option] for option in ("overdraft", "carry") if option in keys}
    return problem.replace(
        constraints=constraints,
        horizon=problem.horizon and max(round(share * problem.horizon), 1),
        data={**problem.data.to_keys(), "delay": round(share * problem.data.delay)},
    )
