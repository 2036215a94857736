import csv
import json
import re
import shlex
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import faiss
import h5py
import hnswlib
import numpy as np
import pandas as pd
import pytest
from dimension.shapes import gaussian, nearest, sphere
from scipy.spatial.distance import cdist
from typer.testing import CliRunner

import sid_index
from sid_index.cli.main import app
from sid_index.engines.registry import name_of

POINTS, QUERIES = sphere(600, 5), sphere(20, 5, seed=1)
NAMES = ["=1+1", "@a", "+b", " -c", "007", "<b>é", 'a,"b"', *(f"doc {n}" for n in range(593))]


def run(command, code=0):
    result = CliRunner().invoke(app, shlex.split(command), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def answer(command):
    return json.loads(run(command + " --json").stdout)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("points.npy", POINTS)
    np.save("queries.npy", QUERIES)
    pd.DataFrame({"id": NAMES, "embedding": POINTS.tolist()}).to_csv("named.csv", index=False)


def write(name):
    suffix = Path(name).suffix
    if suffix == ".npz":
        np.savez(name, vectors=POINTS)
    elif suffix == ".fvecs":
        np.insert(POINTS.view(np.int32), 0, 6, axis=1).tofile(name)
    elif suffix == ".hdf5":
        with h5py.File(name, "w") as file:
            file["train"], file["test"], file.attrs["distance"] = POINTS, QUERIES, "euclidean"
    elif suffix == ".parquet":
        pd.DataFrame({"embedding": list(POINTS)}).to_parquet(name)
    elif suffix == ".tsv":
        np.savetxt(name, POINTS, delimiter="\t")
    elif suffix == ".faiss":
        (host := faiss.IndexHNSWFlat(6, 16)).add(POINTS)
        faiss.write_index(host, name)
    elif suffix == ".bin":
        (host := hnswlib.Index("l2", 6)).init_index(len(POINTS))
        host.add_items(POINTS, num_threads=1)
        host.save_index(name)
    elif suffix == ".sid":
        sid_index.build(POINTS).save(name)


@pytest.mark.parametrize(
    "suffix", ["npy", "npz", "fvecs", "hdf5", "parquet", "tsv", "faiss", "bin", "sid"]
)
def test_every_command_gives_the_same_on_every_format(suffix):
    write(name := f"points.{suffix}")
    source, index = f"{name} --metric l2", sid_index.build(POINTS)
    values, labels = index.structural_id, sid_index.partition(index if suffix == "sid" else POINTS)
    assert answer(f"profile {source}")["median_id"] == pytest.approx(np.median(values), rel=1e-4)
    assert answer(f"partition {source}")["partition"] == labels.tolist()
    assert answer(f"tune {source} -o out.sid")["comparison"]["ours"]["overall"]["recall"] >= 0.95
    found, (ids, distances) = answer("search out.sid queries.npy -k 3"), nearest(POINTS, 3, QUERIES)
    assert found["ids"] == ids.tolist()
    np.testing.assert_allclose(found["distances"], distances**2, atol=1e-5)


def test_help_has_an_example_and_imports_no_heavy_library():
    script = (
        "import sys; from sid_index.cli.main import app\n"
        "for name in '', 'demo', 'profile', 'tune', 'search', 'partition', 'warm-up':\n"
        "    app([*name.split(), '--help'], standalone_mode=False)\n"
        "assert not {'numpy', 'numba', 'faiss', 'matplotlib', 'pyarrow'} & set(sys.modules)"
    )
    shown = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout
    assert shown.count(b"Example: sid-index ") == 7


def test_warm_up_runs_the_librarys(monkeypatch):
    calls = []
    monkeypatch.setattr(import_module("sid_index.api.warm_up"), "warm_up", lambda: calls.append(1))
    assert "compiled" in run("warm-up").stdout and calls == [1]


def test_the_demo_measures_and_says_that_its_data_is_synthetic():
    result = run("demo --rows 3000 --json")
    compared = json.loads(result.stdout)["comparison"]
    assert "synthetic" in result.stderr
    assert min(score["recall"] for score in compared["ours"]["by_partition"]) > 0.93
    assert compared["host"]["tuned"]["overall"]["recall"] >= 0.95


def test_text_ids_are_carried_through_and_formulas_stay_text():
    run("tune named.csv -o out.sid")
    found = answer("search out.sid named.csv -k 1 -o found.csv")
    assert found["queries"] == NAMES and found["ids"] == [[name] for name in NAMES]
    run("partition out.sid -o labels.csv")
    safe = ["'" + name for name in NAMES[:4]] + NAMES[4:]
    for name, column in ("found.csv", "id"), ("found.csv", "query"), ("labels.csv", "id"):
        with Path(name).open(encoding="utf-8", newline="") as file:
            assert [row[column] for row in csv.DictReader(file)] == safe
    assert answer("profile out.sid")["hardest"][0]["id"] in NAMES


@pytest.mark.parametrize(
    "ids",
    [
        np.arange(600) * 7,
        np.arange(600) - 5,
        np.arange(600) // 2,
        np.arange(600, dtype="u8") + 2**63,
    ],
)
@pytest.mark.parametrize("host", ["HNSW8", "hnswlib"])
def test_whole_number_ids_come_back_as_they_were(ids, host):
    np.savez("points.npz", vectors=POINTS, ids=ids)
    notes = run(f"tune points.npz --index {host} -o out.sid").stderr
    assert ("several rows" in notes) == (ids[0] == ids[1])
    assert answer("search out.sid points.npy -k 1")["ids"] == ids[:, None].tolist()


YEARS, SHOPS = np.arange(600) % 30 + 2000, np.array(["007", "8", "a=b"] * 200)


@pytest.mark.parametrize(
    ("host", "ids"),
    [("HNSW8", NAMES), ("hnswlib", range(600, 0, -1)), ("IVF4,Flat --engine host", NAMES)],
)
def test_where_filters_by_the_other_columns_that_tune_kept(host, ids):
    columns = {"id": ids, "year": YEARS, "shop": SHOPS, "new": YEARS > 2027, "$ref": 1}
    pd.DataFrame(columns | {"embedding": POINTS.tolist()}).to_csv("items.csv", index=False)
    assert "cannot use '$ref'" in run(f"tune items.csv --index {host} -o out.sid").stderr
    for where, passing in {
        "'year >= 2020' --where shop=007": (YEARS >= 2020) & (SHOPS == "007"),
        """'shop="a=b"' --where new=True""": (SHOPS == "a=b") & (YEARS > 2027),
        """'{"year": {"$in": [2001, 2002]}}'""": np.isin(YEARS, [2001, 2002]),
    }.items():
        rows = np.flatnonzero(passing)
        order = cdist(QUERIES, POINTS[rows]).argsort()[:, :50]
        wanted = [[ids[row] for row in found] for found in rows[order]]
        for source in "out.sid", "items.csv":
            assert (
                answer(f"search {source} queries.npy -k 50 --recall 1 --where {where}")["ids"]
                == wanted
            )
    assert run("search out.sid queries.npy --where year=1").stdout == "query,rank,id,distance\n"


@pytest.mark.parametrize("where", ["year", "a=1 and b=2", "{year: 1}", "a=>1", "a="])
def test_a_faulty_where_is_bad_usage(where):
    assert "year>=2020" in run(f"search points.npy queries.npy --where '{where}'", code=2).stderr


def test_tune_keeps_only_the_attributes_that_are_asked_for():
    columns = {"id": NAMES, "year": YEARS, "body": "confidential", "embedding": list(POINTS)}
    pd.DataFrame(columns).to_parquet("items.parquet")
    run("tune items.parquet -o out.sid --attribute 'y*'")
    assert b"confidential" not in Path("out.sid").read_bytes()
    assert len(answer("search out.sid queries.npy -k 99 --where year=2003")["ids"][0]) == 20


@pytest.mark.parametrize(("engine", "other"), [("graph", "host"), ("host", "graph")])
def test_a_saved_index_has_the_engine_that_was_asked_for(engine, other):
    run(f"tune points.npy --index IVF4,Flat --engine {engine} -o out.sid")
    assert name_of(sid_index.load("out.sid")._engine) == engine
    run(f"search out.sid queries.npy --engine {engine}")
    assert "keeps its settings" in run(f"search out.sid queries.npy --engine {other}", 1).stderr


def test_reading_options_reach_the_reader():
    table = pd.DataFrame(POINTS).add_prefix("x").assign(id=NAMES, price=1.5)
    table.to_csv("odd.csv", sep="\t", decimal=",", encoding="utf-16", index=False)
    options = "--column 'x*' --id-column none --delimiter tab --decimal , --header"
    found = answer(f"partition odd.csv {options} --encoding utf-16")
    assert found == answer("partition points.npy")


def test_a_sampled_profile_counts_faults_among_all_rows():
    points = sphere(4000, 5)
    points[-30:] = points[0]
    np.save("many.npy", points)
    found = answer("profile many.npy --sample 1500")
    assert (found["points"], found["measured_points"]) == (4000, 1500)
    assert found["health"]["most_copied"] == [{"id": 0, "value": 31}]
    assert found["median_id"] == pytest.approx(5, rel=0.15)


@pytest.mark.parametrize("name", ["points.faiss", "points.bin"])
def test_an_index_file_can_be_sampled_too(name):
    write(name)
    found = answer(f"profile {name} --metric l2 --sample 300 --queries queries.npy")
    assert found["measured_points"] == 300 and found["health"]["unreachable"] == 0


def test_partition_takes_cuts_and_assigns_other_vectors():
    found = answer("partition points.npy --cuts 4.5,5 --assign queries.npy")
    assert found["partition"] == sid_index.partition(POINTS, cuts=[4.5, 5]).assign(QUERIES).tolist()


def test_a_plugins_estimator_is_used_by_name():
    class Plugin:
        @sid_index.hookimpl
        def sid_index_estimators(self):
            return {"radius": lambda near: near.radii[:, 0]}

    sid_index.register(plugin := Plugin())
    try:
        found = answer("profile points.npy --estimator radius")
    finally:
        sid_index.unregister(plugin)
    assert found["median_id"] == pytest.approx(np.median(nearest(POINTS, 1)[1]), rel=1e-4)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("profile missing.npy", "does not exist"),
        ("profile .", "is a folder"),
        ("profile junk.index", "not a FAISS or hnswlib index"),
        ("profile junk.index", ".safetensors, .fvecs"),
        ("search points.sid queries.npy --where year=1", "--where names the attribute 'year'"),
        ("tune named.csv -o out.sid --attribute year", "matches no column"),
        ("profile points.npy --engine fast", "'graph'"),
        ("profile points.bin", "--metric 'l2'"),
        ("profile nan.npy", "Row 3"),
        ("profile nan.npy --sample 5", "Row 3"),
        ("profile points.npy --estimator nope", "structural"),
        ("profile points.npy --queries wide.npy", "dimension 9"),
        ("profile points.npy --html points.npy", "another name"),
        ("profile points.sid --partitions 3", "keeps its settings"),
        ("profile named.csv --id-column nope", "Set --id-column"),
        ("tune points.sid -o ./points.sid", "another name"),
        ("tune points.npy -o link.sid", "another name"),
        ("tune points.npy -o nowhere/out.sid", "missing or read-only"),
        ("tune points.npy -o out.sid --recall 95", "(0, 1]"),
        ("tune points.npy -o out.sid --queries nan.npy", "Row 3"),
        ("search points.sid wide.npy -o out.csv", "dimension 9"),
        ("search points.sid queries.npy -o queries.npy", "another name"),
        ("search cut.sid queries.npy", "truncated"),
        ("partition points.npy --cuts 9,3", "rising"),
    ],
)
def test_a_fault_is_one_line_and_changes_no_file(command, message):
    write("points.bin"), write("points.sid")
    np.save("wide.npy", gaussian(5, 9))
    np.save("nan.npy", np.insert(POINTS, 3, np.nan, axis=0))
    Path("junk.index").write_text("junk")
    Path("cut.sid").write_bytes(Path("points.sid").read_bytes()[:999])
    Path("link.sid").symlink_to("points.npy")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = run(command, code=1)
    assert result.stdout == "" and result.stderr.count("\n") == 1 and message in result.stderr
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_the_manuals_commands_run():
    text = (Path(__file__).parents[2] / "docs" / "command-line.md").read_text("utf-8")
    exec(re.search(r"```python\n(.*?)```", text, re.DOTALL)[1], {})
    commands = re.findall(r"^sid-index ((?!demo).*)", text, re.MULTILINE)
    assert len(commands) >= 4
    for command in commands:
        run(command)
