"""Attributes and `where=`, against a list of dicts and Python's own comparisons."""

import datetime
import operator
import pickle
import random

import numpy as np
import pytest

from sid_index.attributes.table import Attributes
from sid_index.attributes.values import parse_columns
from sid_index.attributes.where import condition_of

WORDS = ["", "a", "ab", "b", "é", "a\0", *(f"w{n}" for n in range(150))]
POOLS = {
    "small": [-3, 0, 1, 2, 3, 7],
    "large": [2**62, 2**62 + 1, 2**63 - 1, -(2**63) + 2, 5],
    "real": [-np.inf, -1.5, -0.0, 0.0, 2, 0.1, 2**53, 1e300, np.inf],
    "word": WORDS,
    "flag": [False, True],
    "tags": WORDS[:9],
    "groups": [1, 2, 3, 4, 9],
}
ODD_NUMBERS = [2.5, -np.inf, np.inf, 10**400, 2**53 + 1, 2**63, float(2**62), -(2**63)]
BOUNDS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}


def draw_value(rng, name):
    if rng.random() < 0.15:
        return None
    if name in ("tags", "groups"):
        return rng.choices(POOLS[name], k=rng.randrange(4))
    return rng.choice(POOLS[name])


def draw_where(rng, depth=0):
    if rng.random() < 0.1:
        return {"$not": draw_where(rng, depth + 1)}
    if depth < 2 and rng.random() < 0.3:
        parts = [draw_where(rng, depth + 1) for _ in range(rng.randrange(4))]
        return {rng.choice(["$and", "$or"]): parts}
    return {name: draw_test(rng, name) for name in rng.sample(list(POOLS), rng.choice([1, 1, 2]))}


def draw_test(rng, name):
    pool = POOLS[name] + {"word": ["aa", "zz"], "tags": ["c"], "flag": []}.get(name, ODD_NUMBERS)
    operands = {"$exists": rng.random() < 0.5}
    operands |= {each: rng.choice(pool) for each in ("$eq", "$ne", *BOUNDS)}
    operands |= {each: rng.choices(pool, k=rng.randrange(5)) for each in ("$in", "$nin")}
    if rng.random() < 0.2:
        return rng.choice(pool)
    return {each: operands[each] for each in rng.sample(list(operands), rng.choice([1, 1, 2]))}


def holds(where, row):
    def passes(name, test):
        if name == "$not":
            return not holds(test, row)
        if name in ("$and", "$or"):
            return (all if name == "$and" else any)(holds(part, row) for part in test)
        tests = test if isinstance(test, dict) else {"$eq": test}
        return all(meets(row.get(name), *each) for each in tests.items())

    return all(passes(*each) for each in where.items())


def meets(value, op, operand):
    if op == "$exists" or value is None:
        return op == "$exists" and operand == (value is not None)
    items = value if isinstance(value, list) else [value]
    if op in BOUNDS:
        return any(BOUNDS[op](item, operand) for item in items)
    wanted = operand if op in ("$in", "$nin") else [operand]
    return any(item in wanted for item in items) == (op in ("$eq", "$in"))


def changed(rng, table, model):
    model = [dict(row) for row in model]
    kind, count = rng.random(), rng.choice([1, 3, 40, 200])
    if kind < 0.7 or not model:
        model += [{} for _ in range(rng.choice([1, count]))]
        rows = rng.choices(range(len(model)), k=count)
        names = rng.sample(list(POOLS), 5)
        columns = {name: [draw_value(rng, name) for _ in rows] for name in names}
        for place, row in enumerate(rows):
            model[row] |= {name: values[place] for name, values in columns.items()}
        return table.with_values(np.array(rows), parse_columns(columns, count)), model
    rows = rng.sample(range(len(model)), min(count, len(model)))
    if kind < 0.85:
        table = table.with_copies(np.array(rows), len(model) + np.arange(len(rows)))
        return table, model + [model[row] for row in rows]
    if kind < 0.92:
        return table.subset(np.array(rows)), [model[row] for row in rows]
    return table.without(np.array(rows)), [{} if n in rows else m for n, m in enumerate(model)]


@pytest.mark.parametrize("seed", range(6))
def test_every_version_of_a_table_agrees_with_a_list_of_dicts(seed):
    rng, versions = random.Random(seed), [(Attributes(), [])]
    for _ in range(30):
        versions.append(changed(rng, *rng.choice(versions[-2:])))
    for table, model in versions:
        rows = np.arange(len(model))
        assert table.is_valid(len(model))
        for name, values in pickle.loads(pickle.dumps(table)).values_of(rows).items():
            stored = [row.get(name) for row in model]
            assert values == [sorted(set(v)) if isinstance(v, list) else v for v in stored]
        for _ in range(25):
            where = draw_where(rng)
            expected = [n for n, row in enumerate(model) if holds(where, row)]
            condition = condition_of(where, table, strict=False)
            assert sorted(condition.rows(len(model))) == expected, where
            assert rows[condition.admits(rows)].tolist() == expected, where


def table_of(**columns):
    count = len(next(iter(columns.values())))
    return Attributes().with_values(np.arange(count), parse_columns(columns, count))


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (np.array([1, 2], np.uint8), [1, 2]),
        (np.array([0.5, np.nan], np.float32), [0.5, None]),
        (np.array([True, False]), [True, False]),
        (np.array(["x", "y"]), ["x", "y"]),
        (np.array([[2, 1], [3, 3]]), [[1, 2], [3]]),
        (range(2), [0, 1]),
        (["x", float("nan")], ["x", None]),
        (["x", {"y", "z"}], [["x"], ["y", "z"]]),
    ],
)
def test_columns_come_in_many_forms(values, expected):
    assert table_of(a=values).values_of(np.arange(2)) == {"a": expected}


def test_nullable_columns_keep_their_integers():
    pandas, arrow = pytest.importorskip("pandas"), pytest.importorskip("pyarrow")
    values = [2**60 + 1, None]
    table = table_of(a=pandas.Series(values, dtype="Int64"), b=arrow.array(values))
    assert table.values_of(np.arange(2)) == {"a": values, "b": values}


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([1], "1 values for 2 ids"),
        ("ab", "one value per id"),
        (7, "one value per id"),
        ([1, "x"], "mixes numbers and strings"),
        ([1, True], "mixes booleans and numbers"),
        ([b"x", b"y"], "bytes"),
        ([[[1]], []], "list"),
        ([[None], []], "None"),
        ([datetime.date(2020, 1, 1), None], "date"),
        (np.array(["2020", "2021"], "datetime64[ns]"), "datetime64"),
        ([2**63, 1], "Give it as a string"),
        ([2**53 + 1, 0.5], "cannot hold exactly"),
    ],
)
def test_bad_values_are_refused_by_name(values, message):
    with pytest.raises((TypeError, ValueError), match=f"'year'.*{message}"):
        parse_columns({"year": values}, 2)


def test_a_column_keeps_its_kind():
    with pytest.raises(TypeError, match="'year' holds numbers"):
        table_of(year=[1]).with_values(np.array([1]), parse_columns({"year": ["x"]}, 1))


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ({"yaer": 1}, r"'yaer'.*\['year'\]"),
        ({"year": {"$near": 1}}, r"\$near"),
        ({"$gt": {"year": 1}}, r"\$gt"),
        ({"year": "2020"}, "holds numbers.*'2020'"),
        ({"year": True}, "boolean"),
        ({"year": None}, "NoneType"),
        ({"year": float("nan")}, "nan"),
        ({"year": [1, 2]}, r"\$in"),
        ({"year": {"$in": 1}}, "takes a list"),
        ({"year": {}}, "no test"),
        ({"$or": {"year": 1}}, "takes a list"),
        ("year = 1", "must be a dict"),
    ],
)
def test_a_bad_where_is_refused_by_name(where, message):
    with pytest.raises((TypeError, ValueError), match=message):
        condition_of(where, table_of(year=[1]))


def test_erased_and_replaced_values_leave_no_trace():
    table = table_of(name=["gone", "replaced", "kept"])
    table = table.with_values(np.array([1]), parse_columns({"name": ["new"]}, 1))
    data = pickle.dumps(table.without(np.array([0])))
    assert b"kept" in data and b"gone" not in data and b"replaced" not in data
