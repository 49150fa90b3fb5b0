import operator
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tfrecord_lite as tfr

BIG = 2**62 + 1
NO_INTS = np.zeros(0, np.int64)
RECORDS = [
    {"n": 3, "x": 0.1, "name": "cat", "list": [1, 5], "a key": 1, "code": "007"},
    {"n": BIG, "x": np.nan, "name": "traffic light", "list": NO_INTS, "code": "7"},
    {"n": BIG - 1, "x": -0.0, "name": ["dog", "a, b and c"], "list": [5, 5, 9]},
    {"x": np.inf, "name": "Äpfel", "steps": tfr.FeatureList([[1, 2], NO_INTS, [3]])},
    {"n": -(2**63), "name": [b"cat\0", b"\xff", b""], "steps": tfr.FeatureList([[4]])},
    {"name": 'say "hi" \\', "list": None},
]
COMPARISONS = {
    "=": operator.eq,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


# Few records go through the reference decoder, and many through the vectorised one.
@pytest.fixture(scope="module", params=[1, 20])
def path(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("conditions") / "data.tfrecord"
    tfr.write(path, [record | {"id": n} for n, record in enumerate(RECORDS)] * request.param)
    return path


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("n = 3", [0]),
        ("  n==+3 ", [0]),
        ("n = 3.0", [0]),
        ("n != 3", [1, 2, 3, 4, 5]),
        (f"n = {BIG}", [1]),
        (f"n < {BIG}", [0, 2, 4]),
        (f"n >= {BIG - 1}.5", [1]),
        (f"n in {BIG},4", [1]),
        (f"n not in 3,{BIG}", [2, 3, 4, 5]),
        ("list NOT  IN (1, 7)", [1, 2, 3, 4, 5]),
        ("len(list) not in 0,2", [2]),
        ("name !~ ^(cat|dog)", [1, 3, 5]),
        ("code!~^0", [1, 2, 3, 4, 5]),
        ("n > 2.5", [0, 1, 2]),
        ("n<-1", [4]),
        (f"n <= {-(2**63)}", [4]),
        (f"n > {-(2**63) - 1}", [0, 1, 2, 4]),
        ("n < 1e9999", [0, 1, 2, 4]),
        ("n > inf", []),
        ("x = 0.1", [0]),
        ("x <= 0.1", [0, 2]),
        ("x > 0.1", [3]),
        ("x = 0", [2]),
        ("x = nan", [1]),
        ("x in NaN, inf", [1, 3]),
        ("name = cat", [0]),
        ("name = traffic light", [1]),
        ("name = 'a, b and c'", [2]),
        ("name = Äpfel", [3]),
        ('name = ""', [4]),
        ("name = 'cat\0'", [4]),
        (r'name = "say \"hi\" \\"', [5]),
        ("name != dog", [0, 1, 3, 4, 5]),
        ("name in cat, traffic light", [0, 1]),
        ("name IN ['cat', \"dog\"]", [0, 2]),
        ("name in ('dog',)", [2]),
        ("name > z", [3, 4]),
        ("name ~ ^cat$|g$", [0, 2]),
        ("name ~ ^.pfel", [3]),
        (r'name ~ "\w{7}\s"', [1]),
        ("code = 007", [0]),
        ("code = 8", []),
        ("code > '1'", [1]),
        ("list = 5", [0, 2]),
        ("list > 5", [2]),
        ("list != 1", [1, 2, 3, 4, 5]),
        ("len(list) = 0", [1, 3, 4, 5]),
        ("len( list ) in 2,3", [0, 2]),
        ("len(name) != 1", [2, 4]),
        ("'a key' = 1", [0]),
        ('len("a key") > 0', [0]),
        ("steps = 3", [3]),
        ("steps > 3", [4]),
        ("len(steps) = 3", [3]),
        (["list = 5", "name != cat"], [2]),
        ([], [0, 1, 2, 3, 4, 5]),
    ],
)
def test_which_records_match(path, where, expected):
    expected = expected * (tfr.count(path) // len(RECORDS))
    assert [record["id"] for record in tfr.read(path, {"id": int}, where=where)] == expected
    assert tfr.count(path, where=where) == len(expected)


@given(
    rows=st.lists(st.none() | st.lists(st.integers(-3, 3), max_size=3), max_size=40),
    sign=st.sampled_from([*COMPARISONS]),
    bound=st.integers(-3, 3),
    as_steps=st.booleans(),
)
def test_conditions_agree_with_a_loop(tmp_path, rows, sign, bound, as_steps):
    rows, path, compare = [[0], *rows], tmp_path / "data.tfrecord", COMPARISONS[sign]

    def record(number, row):
        if row is None:
            return {"id": number}
        # Odd records hold floats, so the key has two kinds.
        values = np.array(row, np.float32 if number % 2 else np.int64)
        steps = tfr.FeatureList([values[:2], values[2:]])
        return {"id": number, "v": steps if as_steps else values}

    def found(where):
        return [record["id"] for record in tfr.read(path, {"id": int}, where=where)]

    tfr.write(path, [tfr.encode(record(*each)) for each in enumerate(rows)])
    lists = [*enumerate(row or [] for row in rows)]
    assert found(f"v {sign} {bound}") == [
        n for n, row in lists if any(compare(value, bound) for value in row)
    ]
    assert found(f"len(v) {sign} {abs(bound)}") == [
        n for n, row in lists if compare(len(row), abs(bound))
    ]


@pytest.mark.parametrize(
    ("marked", "problem"),
    [
        ("§", "expected a key"),
        ("§= 3", "expected a key"),
        ("label§", "put the whole condition in double quotes"),
        ("label §=> 3", "expected one of"),
        ("label §=== 3", "expected one of"),
        ("len(name) §!~ 1", "a length is a number"),
        ("label §not 1,2", "expected one of"),
        ("my §key = 3", "Quote a key"),
        ("label =§", "expected a value"),
        ("name in cat,§,dog", "expected a value"),
        ("name = cat§,dog", "KEY in a,b"),
        ("x = 0§,5", "decimal point"),
        ("label = 3 §and x = 1", "cannot be joined"),
        ("name = cat §or dog", "cannot be joined"),
        ("name = 'cat' §&& x = 1", "cannot be joined"),
        ("name ~ ^a §AND x = 1", "cannot be joined"),
        ("name = cat label§=3", "one operator"),
        ("name = §= cat", "one operator"),
        ("name = §'cat", "not closed"),
        ("name = b'cat§'", "whole value"),
        ("name = 'cat' §dog", "expected the end"),
        ("name = §“cat”", "plain quotes"),
        ("name in §[cat, dog", "does not end with ]"),
        ("name ~ §*.jpg", "not a valid regular expression"),
        ("name ~ 'a§(b'", "not a valid regular expression"),
        ("len(x §> 3", "expected )"),
        ("len(x) > §many", "integer"),
        ("len(x) §~ 3", "a length is a number"),
        ("max§(x) > 3", "only function"),
        ("__import__§('os').getcwd() = 1", "only function"),
    ],
)
def test_a_bad_condition_is_shown_before_any_file_is_opened(marked, problem):
    with pytest.raises(ValueError, match=re.escape(problem)) as caught:
        tfr.read("no-such-file", where=marked.replace("§", ""))
    _, line, arrow = str(caught.value).split("\n")
    assert line == "  " + marked.replace("§", "")
    assert arrow == "  " + " " * marked.index("§") + "^"


@given(st.text("ab1. =!<>~(),[]'\"\\|&*", max_size=12), st.sampled_from(["", "a =", "a in", "a ~"]))
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_any_text_is_parsed_or_refused(text, start):
    with pytest.raises((FileNotFoundError, ValueError), match=r"no-such-file|cannot read the"):
        tfr.read("no-such-file", where=start + text)


@pytest.mark.parametrize("where", [3, b"n = 3", {"n": 3}, [None], len])
def test_a_condition_must_be_text(path, where):
    with pytest.raises(TypeError, match="a condition is text"):
        tfr.read(path, where=where)


@pytest.mark.parametrize(
    ("where", "problem"),
    [
        ("n = cat", "record 0: .* holds integers, such as 3. 'cat' is not a number"),
        ("n != cat", "not a number"),
        ("n in 3,cat", "not a number"),
        ("n = '3'", "without quotes"),
        ("n = 2.5", "No int64 equals 2.5"),
        (f"n = {2**63}", "No int64 equals"),
        ("n ~ 3", "only text"),
        ("x < nan", "NaN"),
        ("steps = cat", "record 3: "),
        ("code > 5", "quote the value"),
        ("name = 3", "holds text, such as 'cat'"),
        ("nane = cat", "no record has the key 'nane'.*'name'"),
        ("lists != 3", "Did you mean 'list'"),
        ("len(Name) = 0", "Did you mean 'name'"),
        ("weight != 3", "no record has the key 'weight'"),
        ("weight > 3", "The keys are: 'a key', 'code'"),
        (["n = 4", "lists = 1"], "Did you mean 'list'"),
    ],
)
def test_a_likely_typo_is_an_error(path, where, problem):
    with pytest.raises(ValueError, match=problem):
        tfr.count(path, where=where)
    with pytest.raises(ValueError, match=problem):
        list(tfr.read_batches(path, {"id": int}, where=where))
    with pytest.raises(ValueError, match=problem):
        tfr.Dataset(path).shuffle(0).where(where)


def test_asking_for_the_absence_of_an_unknown_key_is_a_warning(path):
    with pytest.warns(UserWarning, match="no record has the key 'weight'"):
        assert tfr.count(path, where="len(weight) = 0") == tfr.count(path)


def test_a_typo_is_found_in_a_part_of_the_source(path, tmp_path):
    with pytest.raises(ValueError, match="Did you mean 'list'"):
        tfr.count(path, where="lists = 5", shard=(0, 2))
    with pytest.warns(UserWarning, match="holds text"):
        assert tfr.count(path, where="name = 5", shard=(0, 2)) == 0
    with pytest.raises(ValueError, match="Did you mean 'list'"):
        tfr.Dataset(path)[:3].where("lists = 5")
    with pytest.raises(ValueError, match="Did you mean 'list'"):
        tfr.copy(path, tmp_path / "out", where="lists != 5", limit=2)


@pytest.mark.parametrize(
    ("bad", "error"),
    [(b"\xff not an Example", tfr.DecodeError), (tfr.encode({"n": "text"}), ValueError)],
)
def test_the_records_before_an_error_are_delivered(tmp_path, bad, error):
    path, found = tmp_path / "data.tfrecord", []
    tfr.write(path, [*({"n": n} for n in range(50)), bad, {"n": 51}])
    with pytest.raises(error, match="record 50: "):
        found.extend(record["n"] for record in tfr.read(path, {"n": int}, where="n > 46"))
    assert found == [47, 48, 49]
    assert tfr.copy(path, tmp_path / "out", where="n > 46", limit=3)[0].records == 3
