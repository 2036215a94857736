import pathlib
import struct
import sys

import h5py
import ml_dtypes
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors.numpy

from sid_index.cli.readers import is_vector_file, read_vectors

VECTORS = np.random.default_rng(0).normal(size=(6, 4)).astype(np.float32)
BYTES = np.arange(24, dtype=np.uint8).reshape(6, 4)
IDS = [
    ["007", "7", "zoë", "=1+1", " a", "1e3"],
    [2**63 - 1, -(2**63), 2**53 + 1, 0, 1, 2],
    [2**64 - 1, 2**63, 0, 1, 2, 3],
]


def id_array(ids):
    return np.array(ids, np.uint64 if 2**63 in ids else None)


def save_vecs(path, rows):
    path.write_bytes(b"".join(struct.pack("<i", len(row)) + row.tobytes() for row in rows))


def save_hdf5(path, rows, **options):
    with h5py.File(path, "w") as file:
        file.attrs["distance"] = "angular"
        file.create_dataset("train", data=rows, **options)
        file["test"], file["neighbors"], file["distances"] = rows[:2], BYTES[:2], rows[:2]


def save_parquet(path, rows, **columns):
    pq.write_table(pa.table({"embedding": list(rows), **columns}), path, row_group_size=4)


def save_bin(path, rows):
    path.write_bytes(struct.pack("<II", *rows.shape) + rows.tobytes())


def save_safetensors(path, rows):
    safetensors.numpy.save_file({"embeddings": rows, "bias": rows[0]}, path)


def save_arrow(path, rows, new=pa.ipc.new_file):
    table = pa.table({"embedding": list(rows)})
    with new(str(path), table.schema) as writer:
        writer.write_table(table, max_chunksize=4)


SAVERS = {"npy": np.save, "npz": np.savez, "fvecs": save_vecs, "hdf5": save_hdf5, "fbin": save_bin}
UNMAPPED = {"parquet": save_parquet, "safetensors": save_safetensors, "arrow": save_arrow}


@pytest.mark.parametrize("suffix", SAVERS)
def test_plain_arrays_are_mapped_read_only(tmp_path, suffix):
    path = tmp_path / f"base.{suffix}"
    SAVERS[suffix](path, VECTORS)
    found = read_vectors(path)
    assert np.array_equal(found.vectors, VECTORS) and found.ids is None
    assert isinstance(found.vectors, np.memmap) and not found.vectors.flags.writeable


def test_bvecs_stay_bytes(tmp_path):
    save_vecs(tmp_path / "a.BVECS", BYTES[:, :3])
    found = read_vectors(tmp_path / "a.BVECS").vectors
    assert found.dtype == np.uint8 and np.array_equal(found, BYTES[:, :3])


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("ids", IDS)
def test_npz_gives_vectors_ids_and_queries(tmp_path, save, ids):
    vectors = np.asfortranarray(VECTORS).astype(">f8")
    save(tmp_path / "a.npz", ids=id_array(ids), queries=VECTORS[:2], embeddings=vectors, b=BYTES)
    found = read_vectors(tmp_path / "a.npz")
    assert np.array_equal(found.vectors, VECTORS) and np.array_equal(found.queries, VECTORS[:2])
    assert (found.ids.tolist(), found.ignored) == (ids, ("b",))
    assert read_vectors(tmp_path / "a.npz", column="queries").ids is None


@pytest.mark.parametrize("options", [{}, {"compression": "gzip"}])
def test_ann_benchmarks_files_give_their_metric_and_queries(tmp_path, options):
    save_hdf5(tmp_path / "a.hdf5", VECTORS, **options)
    with h5py.File(tmp_path / "a.hdf5", "a") as file:
        file["ids"] = IDS[0]
    found = read_vectors(tmp_path / "a.hdf5")
    assert np.array_equal(found.vectors, VECTORS) and np.array_equal(found.queries, VECTORS[:2])
    assert (found.metric, found.ids.tolist()) == ("cosine", IDS[0])


def test_hdf5_does_not_read_other_files(tmp_path):
    (tmp_path / "other").write_bytes(VECTORS.tobytes())
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("train", (6, 4), "f4", external=[(str(tmp_path / "other"), 0, 96)])
    with pytest.raises(ValueError, match="from other files"):
        read_vectors(tmp_path / "a.h5")


@pytest.mark.parametrize("ids", IDS)
@pytest.mark.parametrize(
    "column",
    [
        pa.array(list(VECTORS)),
        pa.array(VECTORS.tolist(), pa.large_list(pa.float64())),
        pa.FixedSizeListArray.from_arrays(VECTORS.ravel(), 4),
        pa.FixedShapeTensorArray.from_numpy_ndarray(VECTORS),
    ],
)
def test_parquet_lists_of_every_kind(tmp_path, column, ids):
    table = pa.table({"tokens": [[1]] * 6, "vector": column, "id": id_array(ids)})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=4)
    found = read_vectors(tmp_path / "a.parquet")
    assert np.array_equal(found.vectors, VECTORS)
    assert (found.ids.tolist(), found.ignored) == (ids, ("tokens",))


@pytest.mark.parametrize(
    ("index", "ids"),
    [
        (None, None),
        (pd.RangeIndex(10, 22, 2), [10, 12, 14, 16, 18, 20]),
        (pd.Index([5, 3, 9, 1, 0, 7]), [5, 3, 9, 1, 0, 7]),
        (pd.Index([5, 3, 9, 1, 0, 7], name="sku"), [5, 3, 9, 1, 0, 7]),
        (pd.CategoricalIndex(IDS[0]), IDS[0]),
    ],
)
def test_a_pandas_index_in_parquet_is_never_a_coordinate(tmp_path, index, ids):
    pd.DataFrame(VECTORS, index, list("wxyz")).to_parquet(tmp_path / "a.parquet")
    found = read_vectors(tmp_path / "a.parquet")
    assert np.array_equal(found.vectors, VECTORS)
    assert (found.ids if ids is None else found.ids.tolist()) == ids


def test_parquet_rows_keep_their_order_across_batches(tmp_path):
    rows = np.arange(20_000, dtype=np.float32).reshape(-1, 2)
    pq.write_table(pa.table({"v": list(rows)}), tmp_path / "a.pq", row_group_size=3_000)
    assert np.array_equal(read_vectors(tmp_path / "a.pq").vectors, rows)


@pytest.mark.parametrize("suffix", [*SAVERS, *UNMAPPED])
@pytest.mark.parametrize(("ending", "codec"), [("", None), (".gz", "gzip"), (".zst", "zstd")])
def test_every_format_is_read_plain_or_compressed(tmp_path, suffix, ending, codec):
    (SAVERS | UNMAPPED)[suffix](plain := tmp_path / f"a.{suffix}", VECTORS)
    with pa.output_stream(path := tmp_path / f"b.{suffix}{ending}", codec) as stream:
        stream.write(plain.read_bytes())
    assert np.array_equal(read_vectors(path).vectors, VECTORS)


@pytest.mark.parametrize(("suffix", "dtype"), [("u8bin", "u1"), ("i8bin", "i1"), ("f16bin", "f2")])
def test_narrow_bin_files_keep_their_type(tmp_path, suffix, dtype):
    save_bin(tmp_path / f"a.{suffix}", rows := (BYTES * 11).astype(dtype))
    found = read_vectors(tmp_path / f"a.{suffix}").vectors
    assert found.dtype == dtype and np.array_equal(found, rows)


def test_bfloat16_is_widened(tmp_path):
    save_safetensors(tmp_path / "a.safetensors", BYTES.astype(ml_dtypes.bfloat16))
    found = read_vectors(tmp_path / "a.safetensors").vectors
    assert found.dtype == np.float32 and np.array_equal(found, BYTES)


def test_an_arrow_stream(tmp_path):
    save_arrow(tmp_path / "a.arrow", VECTORS, pa.ipc.new_stream)
    assert np.array_equal(read_vectors(tmp_path / "a.arrow").vectors, VECTORS)


@pytest.mark.parametrize("suffix", ["npy", "npz", "hdf5", "safetensors"])
def test_stacked_batches_of_one_are_a_matrix(tmp_path, suffix):
    (SAVERS | UNMAPPED)[suffix](tmp_path / f"a.{suffix}", VECTORS[:, np.newaxis])
    assert np.array_equal(read_vectors(tmp_path / f"a.{suffix}").vectors, VECTORS)


def test_a_folder_is_read_in_the_order_of_its_numbers(tmp_path):
    for row, name in enumerate(["y=9/part-2", "y=9/part-10", "y=10/a", "_temporary/a", ".a"]):
        (path := tmp_path / f"{name}.parquet").parent.mkdir(exist_ok=True)
        save_parquet(path, VECTORS[row : row + 1], id=[f"n{row}"])
    found = read_vectors(tmp_path, attributes="*")
    assert np.array_equal(found.vectors, VECTORS[:3]) and found.ids.tolist() == ["n0", "n1", "n2"]
    assert found.attributes == {"y": [9, 9, 10]}
    save_parquet(tmp_path / "z.parquet", VECTORS[:, :3], id=IDS[0])
    with pytest.raises(ValueError, match=r"z\.parquet, row 0.* has 3 values"):
        read_vectors(tmp_path)


class Touch:
    """Unpickling this makes a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return pathlib.Path.touch, (self.path,)


@pytest.mark.parametrize("suffix", ["npy", "npz"])
def test_pickles_are_refused_unopened(tmp_path, suffix):
    SAVERS[suffix](tmp_path / f"a.{suffix}", np.array([[Touch(tmp_path / "ran")]]))
    with pytest.raises(ValueError, match="pickled"):
        read_vectors(tmp_path / f"a.{suffix}")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("name", "save", "message"),
    [
        ("a.npy", lambda path: None, "No such file"),
        ("a.npy", lambda path: path.touch(), "is empty"),
        ("a.csv", lambda path: path.mkdir() or (path / "part").touch(), "folder of Parquet"),
        ("a.xlsx", lambda path: path.touch(), "format is unknown"),
        ("a.npy", lambda path: np.save(path, np.zeros((2, 2, 2))), r"shape \(2, 2, 2\)"),
        ("a.npy", lambda path: np.save(path, VECTORS * 1j), "complex64"),
        ("a.npz", lambda path: np.savez(path, VECTORS, VECTORS), "'arr_0', 'arr_1' could be"),
        ("a.npz", lambda path: np.savez(path, x=VECTORS, ids=[1]), "one id per vector"),
        ("a.npz", lambda path: np.savez(path, x=VECTORS, ids=[2.0**60] * 6), "exactly"),
        ("a.fvecs", lambda path: save_vecs(path, BYTES), "Row 1 claims dimension"),
        ("a.pq", lambda path: save_parquet(path, [[1.0], [1.0, 2.0]]), "Row 1, .* has 2 values"),
        ("a.pq", lambda path: save_parquet(path, [[1.0], None]), "Row 1, .* no value"),
        ("a.pq", lambda path: save_parquet(path, [[1.0], [None]]), "Row 1, .* holds a null"),
        ("a.pq", lambda path: save_parquet(path, [[1.0]] * 2, id=[1, None]), "'id': there is no"),
        ("a.pq", lambda path: pd.DataFrame({"n": [1], "x": [0.5]}).to_parquet(path), "id_column"),
    ],
)
def test_faults_are_named(tmp_path, name, save, message):
    save(tmp_path / name)
    with pytest.raises(ValueError, match=message):
        read_vectors(tmp_path / name)


@pytest.mark.parametrize(("module", "extra"), [("h5py", "hdf5"), ("safetensors", "safetensors")])
def test_a_missing_library_names_its_extra(tmp_path, monkeypatch, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    (tmp_path / f"a.{extra}").write_text("anything")
    with pytest.raises(ValueError, match=rf"sid-index\[{extra}\]"):
        read_vectors(tmp_path / f"a.{extra}")


@pytest.mark.parametrize("suffix", [*SAVERS, *UNMAPPED])
def test_a_file_cut_short_is_refused(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    (SAVERS | UNMAPPED)[suffix](path, VECTORS)
    whole = path.read_bytes()
    for size in range(1, len(whole), len(whole) // 50):
        if suffix != "fvecs" or size % 20:  # a cut between rows leaves a valid file
            path.write_bytes(whole[:size])
            with pytest.raises(ValueError, match=r"again\.$"):
                read_vectors(path)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("suffix", ["npy", "npz", "fvecs"])
def test_damaged_bytes_give_a_matrix_or_a_one_line_error(tmp_path, suffix):
    path, random = tmp_path / f"a.{suffix}", np.random.default_rng(0)
    SAVERS[suffix](path, VECTORS)
    whole = np.fromfile(path, np.uint8)
    for _ in range(500):
        damaged = whole.copy()
        damaged[random.integers(len(whole), size=2)] = random.integers(256, size=2)
        damaged.tofile(path)
        try:
            assert read_vectors(path).vectors.copy().ndim == 2
        except ValueError as error:
            assert len(str(error).splitlines()) == 1 and str(error).endswith(".")


def test_index_files_are_not_vector_files():
    assert is_vector_file("a.b.CSV") and not any(map(is_vector_file, ["a.faiss", "a.bin", "csv"]))
