import pytest

import tightrope as tr
from tightrope.problem import statement
from tightrope.problem.derived import accounts_of

TEXT = """\
kind = "dispatch"
actions = ["small", "größer"]
reward = "correct_{action}"

[constraints.spend]
usage = "cost_{action}"
at_most = 0.5
hard = true

[data]
path = 'tables/jobs.csv'
"""


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "problem.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return tr.Problem.from_file(str(tmp_path / "problem.toml"))

    return read


@pytest.mark.parametrize(
    "text",
    [
        TEXT,
        "\ufeff" + TEXT,
        TEXT.replace("\n", "\r\n"),
        TEXT.replace("/", "\\"),
        TEXT.rstrip(),
        TEXT.encode("utf-16"),
        TEXT.encode("cp1252"),
        *(TEXT.replace("'", '"').replace("/", slash) for slash in ("\\", "\\\\", "\\u002f")),
    ],
)
def test_a_file_is_its_python_twin_with_data_beside_it(read, tmp_path, text):
    assert read(text) == tr.Problem(
        kind="dispatch",
        actions=["small", "größer"],
        reward="correct_{action}",
        constraints={"spend": tr.AtMost(0.5, usage="cost_{action}", hard=True)},
        data={"path": tmp_path / "tables" / "jobs.csv"},
    )


def test_a_windows_path_has_no_tabs_or_line_ends(read, tmp_path):
    text = TEXT.replace("'tables/jobs.csv'", r'"users\tom\new.csv"')
    assert read(text).data.path == tmp_path / "users" / "tom" / "new.csv"


def test_an_absolute_data_path_is_kept(read, tmp_path):
    elsewhere = tmp_path.parent / "jobs.csv"
    assert read(TEXT.replace("tables/jobs.csv", str(elsewhere))).data.path == elsewhere


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "kind is missing"),
        (TEXT.replace("kind", "Kind"), "unknown key 'Kind'; did you mean 'kind'"),
        (TEXT.replace("true", "True"), "not valid TOML.*line 8"),
        (TEXT.replace("0.5", "0,5"), "not valid TOML.*line 7"),
        (TEXT.replace("0.5", "inf"), "constraints.spend.at_most must be a finite number"),
        (TEXT.replace("0.5", "9" * 5000), "not valid TOML"),
        (TEXT.replace("at_most", "at-most"), "did you mean 'at_most'"),
        (TEXT.replace("constraints.", "constraint."), "did you mean 'constraints'"),
        (TEXT.replace("[constraints.spend]", "[constraints]"), "constraints.usage must be a table"),
        (TEXT.replace("tables/jobs.csv", ""), "data.path must be a name"),
        ("self = 1\n" + TEXT, "unknown key 'self'"),
        (b"\x00\x01\x02", "UTF-8"),
        (TEXT.replace("= 0.5", "=\xa00.5"), "line 7.*no-break space"),
        (TEXT.replace('"dispatch"', "\u201cdispatch\u201d"), "line 1.*left double quotation mark"),
        ("seed = " + "[" * 5000 + "]" * 5000, "nested too deeply"),
    ],
    ids=lambda value: value if len(value) < 60 else "",
)
def test_a_bad_file_is_named_with_the_cause(read, content, message):
    with pytest.raises(tr.InputError, match=f"problem.toml.*{message}"):
        read(content)


def test_an_oversized_file_is_refused(read):
    with pytest.raises(tr.InputError, match="at most 16 MB"):
        read(b"#" * (statement.LARGEST_FILE + 1))


@pytest.mark.parametrize("name", ["missing.toml", "."])
def test_a_path_that_is_no_file_is_named(tmp_path, name):
    with pytest.raises(tr.InputError, match=tmp_path.name):
        tr.Problem.from_file(tmp_path / name)


@pytest.mark.parametrize(("name", "accounts"), [("llm-two-models", 1), ("crowd-workers", 39)])
def test_reference_problems(shared, name, accounts):
    problem = tr.Problem.from_file(shared / "problems" / f"{name}.toml")
    assert problem.data.path.is_file()
    assert len(accounts_of(problem)) == accounts
