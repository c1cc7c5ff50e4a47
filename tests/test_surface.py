"""The public names, signatures, flags, keys, routes, metrics and settings, against `surface.txt`.

A line that has been released stays. After adding to the surface, run `python -m tests.test_surface`, which adds the
new lines and removes none.
"""

import dataclasses
import inspect
import re
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path
from zoneinfo import ZoneInfo

import msgspec
import pytest
import typer

import tightrope as tr
from tightrope import types
from tightrope.allocate import building as allocate_policies
from tightrope.allocate.policies import custom as allocate_own
from tightrope.allocate.step.model import Model
from tightrope.auditing import findings, spend_log
from tightrope.auditing.budgets import Budgets
from tightrope.backtesting import result
from tightrope.cli.app import app
from tightrope.dispatch import building as dispatch_policies
from tightrope.dispatch.policies import custom as dispatch_own
from tightrope.problem import allocate, data, dispatch, domains, statement
from tightrope.research.scenarios import catalogue as scenarios
from tightrope.service.condition import Condition, PolicyCondition
from tightrope.service.http import openapi, tokens
from tightrope.service.http.metrics import Metrics
from tightrope.sweeps.comparison import Comparison
from tightrope.types import AccountStatement, Correction

ROOT = Path(__file__).parents[1]
SOURCE = ROOT / "src/tightrope"
PINNED = Path(__file__).with_name("surface.txt")
RETURNED = {
    "key_summary": types.KeySummary,
    "dispatch decision": types.Decision,
    "dispatch explanation": types.Option,
    "allocate decision": types.AllocationDecision,
    "allocate explanation": types.Explanation,
    "account": AccountStatement,
    "correction": Correction,
    "past decision": tr.PastDecision,
    "result": result.Result,
    "yardstick": result.Yardstick,
    "interval": result.Interval,
    "periods": result.Periods,
    "log": result.LogEstimates,
    "measures": result.Measures,
    "account's measures": result.AccountMeasures,
    "comparison": Comparison,
    "job": dispatch_own.JobView,
    "choice": dispatch_own.Choice,
    "seen": allocate_own.RoundView,
}
FOR_THE_PACKAGE = {"key", "sign", "on_calendar", "kind", "lower", "upper", "to_keys"}
"""What the package's own modules ask of a constraint, a domain, a cost or a policy's class."""


def parameters(name, function):
    """One line each, so that a later release can add one."""
    yield f"python {name}()"
    listed = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    for position, each in enumerate(listed):
        if each.kind is each.VAR_KEYWORD:
            yield f"python {name}(any keyword)"
            continue
        place = "keyword" if each.kind is each.KEYWORD_ONLY else position
        default = "" if each.default is each.empty else f" = {each.default!r}"
        yield f"python {name}({place}: {each.name}{default})"


def members(name, kind, hidden=()):
    stated = {field.name for field in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else set()
    for member in {*dir(kind), *stated, *inspect.get_annotations(kind)}:
        if member.startswith("_") or (member in hidden and member not in stated):
            continue
        if inspect.isroutine(value := getattr(kind, member, None)):
            yield from parameters(f"{name}.{member}", value)
        else:
            yield f"python {name}.{member}"


def library():
    for name in tr.__all__:
        value = getattr(tr, name)
        if inspect.isclass(value) and issubclass(value, Exception):
            yield from (f"python tr.{name} is a {base.__name__}" for base in value.__mro__[1:-2])
            continue
        if value in RETURNED.values():  # Users read these and annotate with them, but do not make them.
            yield f"python tr.{name}"
            continue
        yield from parameters(f"tr.{name}", value)
        if inspect.isclass(value):
            yield from members(f"tr.{name}", value, () if value is tr.Problem else FOR_THE_PACKAGE)
    for name, kind in RETURNED.items():
        yield from members(name, kind)


def command_line():
    for name, command in typer.main.get_command(app).commands.items():
        for each in command.params:
            is_switch = isinstance(each.default, bool)
            for flag in [*each.opts, *each.secondary_opts]:
                shown = flag if flag.startswith("-") else each.metavar
                yield f"command {name} {shown}" + (
                    f" = {each.default}" if each.default and not is_switch else ""
                )


def allocate_settings(name):
    model = Model(tr.Problem("allocate", variables={"x": (0, 1)}, policy=name))
    return allocate_policies.POLICIES.find(name).setting_checks(model)


def keys():
    yield from (f"key {key}" for key in ["kind", *statement._SHARED_KEYS, *dispatch.KEYS, *allocate.KEYS])
    yield from (f"key data.{key}" for key in data._KEYS)
    yield from (f"key constraints.*.{kind.key}" for kind in (tr.AtMost, tr.AtLeast, tr.Exactly))
    yield from (f"key constraints.*.{field.name}" for field in dataclasses.fields(tr.AtMost)[1:])
    yield from (f"key cost.{field.name}" for field in dataclasses.fields(tr.Cost))
    yield from (f"key variables.*.{key}" for key in domains.Variable._fields)
    yield from (f"key variables ({domain}).{key}" for domain, own in domains._KEYS.items() for key in own)
    for name in dispatch_policies.POLICIES.names():
        settings = ["name", "explore", *dispatch_policies.POLICIES.find(name).settings]
        yield from (f"key policy (dispatch {name}).{setting}" for setting in settings)
    for name in allocate_policies.POLICIES.names():
        yield from (
            f"key policy (allocate {name}).{setting}" for setting in ["name", *allocate_settings(name)]
        )
    for name in scenarios.names():
        yield from (f"scenario {name} {size}" for size in scenarios.arguments(name))


def routes():
    document = openapi.document(["policy"], has_token=False)
    for path, verbs in document["paths"].items():
        for verb, operation in verbs.items():
            yield (route := f"route {verb.upper()} {path}")
            for each in operation.get("parameters", ()):
                if each["in"] != "path":
                    yield from with_values(f"{route} {each['in']} {each['name']}", each["schema"])
    for name, schema in document["components"]["schemas"].items():
        for field, values in schema.get("properties", {}).items():
            yield from with_values(f"message {name}.{field}", values)


def with_values(line, schema):
    return [line, *(f"{line} may be {value}" for value in schema.get("enum", ()))]


def metrics():
    collector = Metrics()
    collector.render([], 0, Condition(True, 0.0, 0.0, [], {"policy": PolicyCondition(True, False, 0, 0.0)}))
    for family in collector.collect():
        yield f"metric {family.name}{'_total' * (family.type == 'counter')} {family.type}"


def variables():
    read = r'(?:environ\.get\(|envvar=)"(TIGHTROPE_\w+)"'
    named = (name for path in SOURCE.rglob("*.py") for name in re.findall(read, path.read_text("utf-8")))
    yield from (f"variable {name}" for name in {*named, *tokens.SCOPE_OF})


def plug_in():
    # By its path, since importing the plug-in's package needs LiteLLM.
    settings = runpy.run_path(str(SOURCE / "litellm/settings.py"))
    for prefix, kind in (("", "Settings"), ("judge.", "JudgeSettings")):
        for field in msgspec.structs.fields(settings[kind]):
            yield f"plug-in {prefix}{field.name}" + ("" if field.required else f" = {field.default}")
    hooks = (SOURCE / "litellm/hooks.py").read_text("utf-8")
    yield from (f"plug-in header {name}" for name in re.findall(r'"(x-tightrope-[\w-]+)"', hooks))


def typescript():
    source = (ROOT / "clients/typescript/src/index.ts").read_text("utf-8")
    for name, body in re.findall(r"^(?:export )?class (\w+)(.*?)^}", source, re.MULTILINE | re.DOTALL):
        yield from (f"typescript {name}.{call}()" for call in re.findall(r"async (\w+)\(", body))


def paths_in(value, path):
    """Of every field in some JSON."""
    if isinstance(value, list):
        for each in value:
            yield from paths_in(each, path)
    elif isinstance(value, dict):
        for key, each in value.items():
            yield from paths_in(each, f"{path}.{key}")
    else:
        yield path


def audit():
    """Of a log with every optional finding, whose one team and one model are called `*`."""
    lines = [f"2026-03-02T09:{n:02},*,*,{n + 2 * (n % 7 + 1)},{n},{n % 7 + 1},{n % 2}" for n in range(40)]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "spend.csv")
        path.write_text("\n".join(["time,team,model,spend,tokens_in,tokens_out,rating", *lines]), "utf-8")
        log = spend_log.read_spend_log(path, {}, data.Data())
    found = findings.audit(log, Budgets(1.0, {}, "month", ZoneInfo("UTC")))
    yield from (line for line in paths_in(found, "audit") if not line.startswith("audit.columns"))
    yield from (f"audit role {role}" for role in spend_log.ROLES)


def surface():
    kinds = (library, command_line, keys, routes, metrics, variables, plug_in, typescript, audit)
    return {line for kind in kinds for line in kind()}


def pinned():
    return set(PINNED.read_text("utf-8").splitlines())


def test_nothing_public_has_gone():
    assert pinned() - surface() == set()


def test_nothing_is_public_by_accident():
    assert surface() - pinned() == set()


def test_the_reference_has_every_name_and_flag():
    names, flags = (
        (ROOT / "docs/reference" / page).read_text("utf-8") for page in ("library.md", "command-line.md")
    )
    assert [name for name in tr.__all__ if f"tr.{name}" not in names] == []
    stated = {word for line in command_line() for word in line.split() if word.startswith("--")}
    assert {flag for flag in stated if flag.removeprefix("--") not in flags} == set()


@pytest.mark.parametrize(
    ("kind", "page"),
    [(variables, "reference/command-line"), (metrics, "deploy/operating"), (plug_in, "litellm/plug-in")],
)
def test_a_page_has_every_name_of_its_kind(kind, page):
    text = (ROOT / f"docs/{page}.md").read_text("utf-8")
    names = (line.replace(" header", "").split()[1] for line in kind())
    short = [name.removeprefix("tightrope_").removeprefix("judge.") for name in names]
    assert short
    assert [name for name in short if f"`{name}`" not in text] == []


def test_what_calls_return_is_exported():
    assert [kind for kind in RETURNED.values() if getattr(tr, kind.__name__) is not kind] == []


def test_plain_names_load_no_compiler_and_no_table_library():
    code = (
        "import sys, tightrope as tr; tr.Decision, tr.Constraint; print({'numba', 'polars'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def undocumented(name, function):
    text = inspect.getdoc(function) or ""
    needed = [each for each in inspect.signature(function).parameters if each != "self"]
    missing = [each for each in needed if not re.search(rf"\b{each}\b", text)]
    return [f"{name}: {each}" for each in (missing if text else ["no docstring"])]


@pytest.mark.parametrize("name", tr.__all__)
def test_a_docstring_names_each_parameter(name):
    value, faults = getattr(tr, name), []
    assert value.__doc__
    if value not in RETURNED.values() and not (inspect.isclass(value) and issubclass(value, Exception)):
        assert ">>> " in value.__doc__
        faults += undocumented(name, value)
    hidden = () if value is tr.Problem else FOR_THE_PACKAGE
    for member, method in inspect.getmembers(value, inspect.isroutine) if inspect.isclass(value) else ():
        is_ours = (getattr(method, "__module__", None) or "").startswith("tightrope")
        if is_ours and not member.startswith("_") and member not in hidden:
            faults += undocumented(f"{name}.{member}", method)
    assert faults == []


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in sorted(pinned() | surface())), "utf-8")
