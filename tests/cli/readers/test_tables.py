"""What CSV, Parquet and JSON Lines share."""

import gzip
from datetime import date

import numpy as np
import pandas as pd
import pytest

from sid_index.cli.readers import lines, read_vectors

ROWS = [[1, 2, 3], [4, 500, 600], [7, 8, 9]]
WRITERS = {
    "csv": lambda table, path: table.to_csv(path, index=False),
    "tsv.gz": lambda table, path: table.to_csv(path, index=False, sep="\t"),
    "parquet": lambda table, path: table.to_parquet(path),
    "feather": lambda table, path: table.to_feather(path),
    "jsonl": lambda table, path: table.to_json(path, orient="records", lines=True),
}


@pytest.fixture(params=WRITERS)
def read(request, tmp_path):
    def read(columns, **options):
        WRITERS[request.param](pd.DataFrame(columns), path := tmp_path / f"a.{request.param}")
        return read_vectors(path, **options)

    return read


def beside_numbers(embedding):
    return {"price": [1.5, 2.5, 0.5], "weight": [0.25, 3.5, 1.5], "embedding": embedding}


@pytest.mark.parametrize(
    "form",
    [
        "tensor([{}., {}., {}.])",
        "tensor([[{}, {},\n {}]], device='cuda:0', grad_fn=<DivBackward0>)",
        "array([{}, {}, {}], dtype=float32)",
        "tf.Tensor([{} {} {}], shape=(3,), dtype=float32)",
        "[[{} {} {}]]",
        "{},{},{}",
        "{} {} {}",
        "{};{};{}",
    ],
)
def test_a_printed_embedding_beside_numeric_columns_is_the_vector(read, form):
    found = read(beside_numbers([form.format(*row) for row in ROWS]))
    assert found.vectors.tolist() == ROWS and found.ignored == ("price", "weight")


def test_a_batch_of_one_is_the_vector(read):
    assert read(beside_numbers([[row] for row in ROWS])).vectors.tolist() == ROWS


@pytest.mark.parametrize(
    "cell", ["AACAPwAAAEA=", [[1, 2], [3, 4]], "[1, 2, 3", "tensor([1, ..., 3])", None, {"a": 1}]
)
def test_an_unreadable_embedding_is_refused_by_name(read, cell):
    with pytest.raises(ValueError, match="'embedding'"):
        read(beside_numbers([cell] * 3))


def test_other_columns_become_attributes(read):
    others = {
        "year": [2020, None, 1999],
        "zip": ["007", "8", "9"],
        "open": [True, False, True],
        "tags": [["a", "b"], [], ["c"]],
        "note": ["x, y", None, "NA"],
    }
    table = {"id": [5, 6, 7], "embedding": ROWS, "second": [[0.5]] * 3, **others}
    assert read(table, attributes="*").attributes == others
    assert list(read(table, attributes=["z*", "id"]).attributes) == ["id", "zip"]
    assert read(table).attributes == {}


def test_a_text_column_taken_for_the_ids_is_still_an_attribute(read):
    found = read({"tenant": ["a", "b", "a"], "embedding": ROWS}, attributes="*")
    assert found.attributes == {"tenant": ["a", "b", "a"]}


def test_dates_become_text_that_sorts(tmp_path):
    pd.DataFrame({"day": [date(2024, 1, 2)], "vec": ROWS[:1]}).to_parquet(tmp_path / "a.pq")
    assert read_vectors(tmp_path / "a.pq", attributes="*").attributes == {"day": ["2024-01-02"]}


def test_json_fields_may_nest_change_type_and_come_late(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "_BLOCK_CHARACTERS", 1)
    monkeypatch.setattr(lines, "_BLOCK_ROWS", 1)
    (tmp_path / "a.jsonl").write_text(
        '{"id": 1, "values": [1, 2], "metadata": {"page": 3}}\n\n'
        '{"id": "b", "values": [0.5, 4], "metadata": {"page": "iv"}, "late": true}\n'
    )
    found = read_vectors(tmp_path / "a.jsonl", attributes="*")
    assert found.vectors.tolist() == [[1, 2], [0.5, 4]] and found.ids.tolist() == ["1", "b"]
    assert found.attributes == {"metadata.page": ["3", "iv"], "late": [None, True]}


@pytest.mark.parametrize(
    ("last", "message"),
    [("[1, 2", "Line 3 is not JSON"), ('[1, "x"]', "Line 3, .*x"), ("{}", "Line 3, .* no value")],
)
def test_faults_in_json_are_named_with_their_line(tmp_path, last, message):
    (tmp_path / "a.jsonl").write_text(f"[1, 2]\n[3, 4]\n{last}\n")
    with pytest.raises(ValueError, match=message):
        read_vectors(tmp_path / "a.jsonl")


def test_gzip_that_is_cut_short_is_refused(tmp_path):
    rows = np.random.default_rng(0).random((200, 2))
    packed = gzip.compress(pd.DataFrame(rows, columns=["x", "y"]).to_csv().encode())
    (tmp_path / "a.csv.gz").write_bytes(packed[:-200])
    with pytest.raises(ValueError, match="download it again"):
        read_vectors(tmp_path / "a.csv.gz")
