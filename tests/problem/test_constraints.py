import pytest

import tightrope as tr
from tightrope.problem.derived import accounts_of
from tightrope.problem.dispatch import usage_terms


def problem(**constraints):
    return tr.Problem(kind="dispatch", actions=["a", "b", "c"], constraints=constraints)


@pytest.mark.parametrize(
    ("key", "kind", "sign"),
    [("at_most", tr.AtMost, 1), ("at_least", tr.AtLeast, -1), ("exactly", tr.Exactly, 1)],
)
def test_a_table_and_its_class_are_one_constraint(key, kind, sign):
    stated = problem(limit={key: 0.2, "usage": "use_{action}", "overdraft": 3})
    assert stated == problem(limit=kind(0.2, usage="use_{action}", overdraft=3))
    assert type(stated.constraints["limit"]) is kind
    assert stated.constraints["limit"].sign == sign


@pytest.mark.parametrize(
    ("usage", "terms"),
    [
        (2, (2, 2, 2)),
        ("size", ("size",) * 3),
        ("use_{action}", ("use_a", "use_b", "use_c")),
        ({"c": "use_{action}", "a": True}, (1, 0, "use_c")),
        ([1, "size", -1], (1, "size", -1)),
        ("{0}_{action}", ("{0}_a", "{0}_b", "{0}_c")),
    ],
)
def test_per_item_values(usage, terms):
    assert usage_terms(problem(limit=tr.AtMost(1, usage=usage)), "limit") == terms


def test_each_opens_one_account_per_action():
    stated = problem(
        spend=tr.AtMost("income", usage=1),
        share=tr.AtMost({"c": 0.3, "b": "cap", "a": 1}, usage=1, each=True),
    )
    assert [(account.name, account.item, account.allowance) for account in accounts_of(stated)] == [
        ("spend", None, "income"),
        ("share[a]", 0, 1),
        ("share[b]", 1, "cap"),
        ("share[c]", 2, 0.3),
    ]


@pytest.mark.parametrize(
    ("constraint", "message"),
    [
        (5, "must be a table"),
        ({"usage": 1}, "it has none"),
        ({"usage": 1, "at_most": 2, "at_least": 1}, "it has at_most and at_least"),
        ({"usage": 1, "at_most": 2, "overdraught": 1}, "did you mean 'overdraft'"),
        (tr.AtMost(1), "usage is missing"),
        (tr.AtMost(None, usage=1), "at_most must be a number"),
        (tr.AtMost(True, usage=1), "at_most must be a number"),
        (tr.AtMost({"a": 1}, usage=1), "without each = true"),
        (tr.AtMost("cap_{action}", usage=1), "without each = true"),
        (tr.AtMost({"a": 1}, usage=1, each=True), "no value for the action 'b'"),
        (tr.AtMost(1, usage={"d": 1}), "unknown action 'd'"),
        (tr.AtMost(1, usage=1, overdraft=-1), "overdraft must be at least 0"),
        (tr.AtMost(1, usage=1, hard="true"), "hard must be true or false"),
        (tr.AtMost(-1, usage=1, hard=True), "cannot be negative"),
        (tr.AtLeast(0.1, usage=1, hard=True), "a floor cannot be hard"),
        (tr.Exactly(0.1, usage=1, hard=True), "neither hard nor carry"),
        (tr.Exactly(0.1, usage=1, carry=0), "neither hard nor carry"),
        (tr.AtMost(1, usage=1, per="days"), "did you mean 'day'"),
        (tr.AtMost(1, usage=1, per="run"), "needs horizon"),
        (tr.AtMost(1, usage=1, per="run", carry=1), "no meaning"),
        (tr.AtMost(1, usage=1, timezone="UTC"), "needs a calendar period"),
        (tr.AtMost(1, usage=1, per="day", timezone="Europe/Pariss"), "did you mean 'Europe/Paris'"),
        (tr.AtMost(1, usage=1, hold=1), "add late = true"),
        (tr.AtMost(1, late=True, hard=True), "needs hold"),
        (tr.AtMost(1, late=True, hold=-1), "hold cannot be negative"),
        (tr.AtLeast(1, late=True, hold=1), "at_most only"),
    ],
)
def test_a_bad_constraint_is_named(constraint, message):
    with pytest.raises(tr.InputError, match=message) as refusal:
        problem(limit=constraint)
    assert "constraints.limit" in str(refusal.value)


def test_a_name_cannot_pose_as_an_account_of_each():
    with pytest.raises(tr.InputError, match="cannot contain"):
        problem(**{"share[a]": tr.AtMost(1, usage=1)})


def floor(share, *actions):
    return tr.AtLeast(share, usage=dict.fromkeys(actions, 1))


@pytest.mark.parametrize(
    "floors",
    [
        {"x": tr.AtLeast(0.34, usage=1, each=True)},
        {"x": tr.Exactly(0.7, usage=2, each=True)},
        {"x": floor(0.6, "a"), "y": floor(0.5, "b", "c")},
        {"x": floor(1.1, "a", "b")},
    ],
)
def test_floors_that_need_more_than_every_job_are_refused(floors):
    with pytest.raises(tr.InputError, match=r"constraints\.x.* add up past 1"):
        problem(**floors)


@pytest.mark.parametrize(
    "floors",
    [
        {"x": tr.AtLeast([0.1, 0.2, 0.7], usage=1, each=True)},
        {"x": floor(0.6, "a"), "y": floor(0.9, "a", "b")},
        {"x": tr.AtLeast(5, usage={"a": "size", "b": 1})},
        {"x": tr.AtLeast("demand", usage=1, each=True)},
    ],
)
def test_floors_that_may_fit_are_accepted(floors):
    assert list(problem(**floors).constraints) == list(floors)
