import threading
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sid_index.stores import saving
from sid_index.stores.collection import Collection, Entry
from sid_index.stores.filters import from_dict

SCALARS = [0, 1, True, 2.0, -1.5, 2**53 + 1, 2**60, float(2**60), 2**64 + 1, "", "1", "a", "b"]
scalars = st.sampled_from(SCALARS)
values = st.none() | scalars | st.lists(scalars, max_size=3) | st.fixed_dictionaries({"a": scalars})
metadatas = st.dictionaries(st.sampled_from(["x", "y"]), values)
operations = st.one_of(
    st.tuples(st.sampled_from(["$eq", "$ne"]), values),
    st.tuples(st.sampled_from(["$in", "$nin"]), st.lists(st.none() | scalars, max_size=3)),
    st.tuples(st.sampled_from(["$gt", "$gte", "$lt", "$lte"]), scalars),
    st.tuples(st.just("$exists"), st.booleans()),
)
filters = st.recursive(
    st.builds(lambda name, op: {name: dict([op])}, st.sampled_from(["x", "x.a", "z"]), operations),
    lambda inner: (
        st.fixed_dictionaries({"$not": inner})
        | st.dictionaries(st.sampled_from(["$and", "$or"]), st.lists(inner, max_size=2))
    ),
    max_leaves=3,
)
ids = st.sampled_from("pqrst")
steps = st.lists(st.lists(st.tuples(ids, metadatas), min_size=1) | ids, min_size=1, max_size=4)


def passes(metadata, filter):
    """The documented meaning of a filter, in plain Python."""

    def holds(name, test):
        if name in ("$and", "$or"):
            return (all if name == "$and" else any)(passes(metadata, each) for each in test)
        if name == "$not":
            return not passes(metadata, test)
        value = metadata.get(name[0])
        if name == "x.a":
            value = value["a"] if isinstance(value, dict) else None
        ((operator, operand),) = test.items()
        items = [value, *(value if isinstance(value, list) else [])]
        if operator == "$exists":
            return (value is not None) == operand
        if operator in ("$eq", "$ne", "$in", "$nin"):
            wanted = operand if operator.endswith("in") else [operand]
            return any(item in wanted for item in items) != operator.startswith("$n")
        alike = [
            i for i in items if isinstance(i, str if isinstance(operand, str) else int | float)
        ]
        strict = any(i > operand if "g" in operator else i < operand for i in alike)
        return strict or (operator.endswith("e") and operand in alike)

    return all(holds(*pair) for pair in filter.items())


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(steps, st.lists(filters, min_size=1, max_size=4))
def test_filters_on_messy_metadata_pass_what_python_passes(steps, filters):
    collection, model, random = Collection(index="Flat"), {}, np.random.default_rng(0)
    for step in steps:
        if isinstance(step, str):
            collection.delete([step])
            model.pop(step, None)
        else:
            collection.upsert([Entry(id, "", m) for id, m in step], random.random((len(step), 3)))
            model |= dict(step)
        for filter in filters:
            found = [hit.entry.id for hit in collection.search([1, 0, 0], 9, from_dict(filter))]
            assert sorted(found) == sorted(id for id in model if passes(model[id], filter)), filter


def one(metadata):
    (collection := Collection()).upsert([Entry("a", "text \udc80 é", metadata)], [[1.0, 2.0]])
    return collection


@pytest.mark.parametrize(
    ("metadata", "filter"),
    [
        ({"on": date(2024, 5, 1)}, {"on": {"$gte": date(2024, 1, 1), "$lt": "2025"}}),
        ({"n": np.int64(3), "v": np.array([1.5, 2])}, {"n": 3.0, "v": 2}),
        ({"n": float("nan")}, {"n": None}),
        ({"n": float("inf")}, {"n": {"$gt": 1e300}}),
        ({"by": [{"name": "Ann"}, {"name": "Bo"}]}, {"by": {"name": "Bo"}}),
        ({"dc.title": "x", "$ref": 1, "": 2, 5: 6}, {"dc.title": ["x", "y"], "": 2}),
        ({"tags": {"a", None, 1}, "label": "b"}, {"tags": "a", "label": "b"}),
        ({"key": UUID(int=1), "odd": object()}, {"key": str(UUID(int=1)), "odd": {"$ne": 1}}),
    ],
)
def test_values_of_other_types_can_be_filtered(metadata, filter):
    collection = one(metadata)
    assert len(collection.select(from_dict(filter))) == 1
    assert collection.select(from_dict({"$not": filter})) == []


@pytest.mark.parametrize(
    ("filter", "message"),
    [
        ({"x": {"$like": 1}}, r"\$like"),
        ({"$gt": 1}, "under a field's name"),
        ({"x": {"$in": "ab"}}, "takes a list"),
        ({"x": {"$gt": None}}, "to compare with"),
        ("x = 1", "must be a dict"),
    ],
)
def test_a_faulty_filter_is_named(filter, message):
    with pytest.raises((TypeError, ValueError), match=message):
        from_dict(filter)


@pytest.mark.parametrize("vectors", [[[1.0, 2.0, 3.0]], [[np.nan, 1.0]], []])
def test_a_refused_upsert_loses_nothing(vectors):
    collection = one({"x": 1})
    with pytest.raises(ValueError):
        collection.upsert([Entry("a", "new", {})], vectors)
    assert [hit.entry.metadata for hit in collection.search([1, 1], 5)] == [{"x": 1}]


def reloaded(collection, path):
    saving.save(collection, path)
    with path.open("rb") as file:
        return saving.read(file, path)


def test_metadata_comes_back_from_a_file_with_its_types(tmp_path):
    metadata = {
        "times": [datetime(2024, 1, 2, 3, tzinfo=UTC), date(2024, 1, 2), timedelta(1, 2, 3)],
        "others": (Decimal("1.10"), UUID(int=7), Path("a/b"), b"\xff", {1, 2}, 2**70),
        "nested": {1: {"$type": "date"}, (1, 2): None},
        "name": "a\udc80",
    }
    collection, filter = one(metadata), from_dict({"name": "a\udc80"})
    assert len(collection.select(filter)) == 1
    assert reloaded(collection, tmp_path / "a").select(filter) == collection.select(None)


def test_what_only_pickle_could_save_is_refused_and_the_file_stays(tmp_path):
    saving.save(one({}), path := tmp_path / "a")
    before = path.read_bytes()
    with pytest.raises(TypeError, match="'a' holds a value of type object"):
        saving.save(one({"x": object()}), path)
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == before


def test_an_empty_collection_keeps_its_settings(tmp_path):
    collection = reloaded(Collection("l2", recall=0.9), tmp_path / "a")
    collection.upsert([Entry("a", "", {})], [[1, 2, 3]])
    assert (collection.index.metric, collection.index.recall) == ("l2", 0.9)


def test_a_deleted_document_leaves_no_trace_in_the_file(tmp_path):
    collection = one({"owner": "confidential"})
    collection.upsert([Entry("b", "", {"owner": "x"})], [[2, 1]])
    collection.delete_where(from_dict({"owner": "confidential"}))
    assert len(reloaded(collection, tmp_path / "a")) == 1
    assert b"confidential" not in (tmp_path / "a").read_bytes()


def test_searches_beside_writes_see_each_document_once_and_under_its_filter():
    vectors, collection = np.random.default_rng(0).random((20, 4)), Collection()

    def write(turns):
        for turn in turns:
            entries = [Entry(str(n), "", {"side": (n + turn) % 2}) for n in range(20)]
            collection.upsert(entries, vectors)

    write([0])
    (writer := threading.Thread(target=write, args=(range(150),))).start()
    while writer.is_alive():
        hits = collection.search(vectors[0], 20, from_dict({"side": 1}))
        assert [hit.entry.metadata["side"] for hit in hits] == [1] * 10
        assert len({hit.entry.id for hit in hits}) == 10
