import numpy as np
import pytest
from hosts.samples import IDS, QUERIES, ROWS, recall
from scipy.spatial.distance import cdist

from sid_index.hosts.making import made_contents, make_host
from sid_index.hosts.reading import read_host, write_host


@pytest.mark.parametrize("index", ["HNSW16,Flat", "IDMap,SQ8", "IVF1,Flat", "NSG16", "hnswlib"])
@pytest.mark.parametrize("metric", ["l2", "ip", "cosine"])
@pytest.mark.parametrize("ids", [None, IDS])
def test_a_made_host_finds_the_true_neighbours(index, metric, ids, tmp_path):
    np.save(tmp_path / "rows.npy", ROWS.astype(np.float64))
    host = make_host(np.load(tmp_path / "rows.npy", mmap_mode="r"), index, metric, ids)
    distances = -QUERIES @ ROWS.T
    if metric != "ip":
        distances = cdist(QUERIES, ROWS, {"l2": "euclidean", "cosine": "cosine"}[metric])
    truth = distances.argsort(axis=1)[:, :3]

    found = host.knn_query(QUERIES, 3)[0] if index == "hnswlib" else host.search(QUERIES, 3)[1]
    assert recall(found, truth if ids is None else ids[truth]) > 0.9
    settings = read_host(host, metric=metric).blueprint.settings
    if "M" in settings:
        assert settings.get("efConstruction", settings.get("ef_construction")) == 100


@pytest.mark.parametrize("index", ["HNSW16,Flat", "hnswlib"])
def test_a_host_is_made_from_no_rows(index):
    assert read_host(make_host(ROWS[:0], index, "cosine")).vectors.data.shape == (0, 16)


@pytest.mark.parametrize("index", ["HNSW16,Flat", "IVF1,Flat", "NSG16", "hnswlib"])
@pytest.mark.parametrize("ids", [None, IDS[::-1]])
def test_a_host_that_was_left_empty_is_filled_when_it_is_written(index, ids):
    contents = made_contents(ROWS, index, "cosine", ids, keep_originals=True, with_links=False)
    host = write_host(contents)
    found = host.knn_query(ROWS, 1)[0] if index == "hnswlib" else host.search(ROWS, 1)[1]

    assert contents.links is None
    assert (found[:, 0] == (np.arange(len(ROWS)) if ids is None else ids)).mean() > 0.97


def test_a_binary_host_is_made_from_bytes():
    rows = np.random.default_rng(0).integers(256, size=(99, 8), dtype=np.uint8)
    assert make_host(rows, "BHNSW8", ids=IDS[:99]).search(rows[5:6], 1)[1] == IDS[5]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((ROWS, "Nonsense"), "factory string"),
        ((ROWS, "LSH"), "IndexLSH"),
        ((ROWS[:50], "NSG16"), "only 50"),
        ((ROWS[:5], "IVF64,Flat"), "cannot be trained on 5"),
        ((ROWS[:0], "SQ8"), "cannot be trained"),
        ((ROWS, "HNSW8,PQ4", "ip"), "L2 only"),
        ((ROWS, "Flat", "l1"), "not supported"),
        ((ROWS, "Flat", "l2", IDS[1:]), "700 numbers"),
        ((ROWS, "hnswlib", "l2", IDS // 9), "repeated"),
        ((ROWS * np.nan, "Flat"), "Row 0"),
    ],
)
def test_bad_input_is_refused(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make_host(*arguments)
