import faiss
import hnswlib
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import siegelslopes

from sid_index import MultistepIndex, t_from_ged

K, WIDTH = 10, 8
POINTS = np.random.default_rng(0).normal(size=(3_500, 32)) / np.arange(1, 33) ** 0.6
BASE, QUERIES = POINTS[:3_000], POINTS[3_000:]
CHEAP = np.ascontiguousarray(BASE[:, :WIDTH], np.float32)
TRUTH = np.argsort(cdist(QUERIES, BASE), axis=1)[:, :K]


def distance(query, rows):
    return np.linalg.norm(BASE[rows] - query, axis=-1)


def embed(query):
    return query[:WIDTH]


def faiss_host(factory):
    index = faiss.index_factory(WIDTH, factory)
    index.train(CHEAP)
    if factory.startswith("IDMap"):
        index.add_with_ids(CHEAP[::-1].copy(), np.arange(len(CHEAP))[::-1].copy())
    else:
        index.add(CHEAP)
    return index


def hnswlib_host(vectors=CHEAP, space="l2"):
    index = hnswlib.Index(space, vectors.shape[1])
    index.init_index(len(vectors), ef_construction=40)
    index.add_items(vectors, num_threads=1)
    return index


class Forgetful:
    """Speaks FAISS's dialect, takes `recall`, and overlooks some rows until asked for many."""

    def __init__(self, overlooked=()):
        self.flat, self.overlooked, self.calls = faiss_host("Flat"), overlooked, []
        self.d, self.ntotal, self.metric_type = WIDTH, len(CHEAP), faiss.METRIC_L2

    def search(self, queries, k, *, recall=None):
        self.calls.append((k, recall))
        scores, labels = self.flat.search(queries, k)
        if k < self.ntotal:
            labels[np.isin(labels, self.overlooked)] = -1
        return scores, labels


FACTORIES = [
    "Flat",
    "HNSW16",
    "IDMap,HNSW16",
    "IVF32,Flat",
    "IVF32_HNSW8,Flat",
    "PCA8,IVF32,Flat",
    "IVF32,PQ4x4fs,RFlat",
    "SQ8,RFlat",
]


@pytest.mark.parametrize("host", ["array", "hnswlib", *FACTORIES])
def test_every_host_gives_the_brute_force_answer(host):
    cheap = CHEAP if host == "array" else hnswlib_host() if host == "hnswlib" else faiss_host(host)
    index = MultistepIndex(cheap, distance, embed)
    results = [index.search(query, K) for query in QUERIES[:10]]
    assert np.array_equal([result.ids for result in results], TRUTH[:10])
    assert np.mean([result.evaluations for result in results]) < len(BASE) / 4


@pytest.mark.parametrize("factory", ["Flat", "IVF32,Flat"])
def test_calibrated_recall_holds_at_half_the_evaluations(factory):
    host = faiss_host(factory)
    before = faiss.serialize_index(host)
    index = MultistepIndex(host, distance, embed, batch=4).calibrate(QUERIES[:200], K)
    results = [index.search(query, K, recall=0.95) for query in QUERIES[200:]]
    hits = [np.isin(found.ids, true) for found, true in zip(results, TRUTH[200:], strict=True)]
    exact = sum(index.search(query, K).evaluations for query in QUERIES[200:])
    assert 0.95 <= np.mean(hits) < 0.99
    assert sum(result.evaluations for result in results) <= exact / 2
    assert np.array_equal(before, faiss.serialize_index(host))


def test_t_from_ged_is_a_percentile_of_repeated_median_slopes():
    radii = np.sort(cdist(BASE[:200], BASE[:200]))[:, 1:21]
    slopes = [siegelslopes(np.log(np.arange(1, 21)), np.log(row)).slope for row in radii]
    assert t_from_ged(BASE[:200], 80, k=20) == pytest.approx(np.percentile(slopes, 80), rel=1e-3)


def test_a_late_candidate_is_evaluated_and_pages_grow_only_on_demand():
    host = Forgetful(overlooked=TRUTH[0, :3])
    # So loose a bound takes the search past the first page.
    loose = MultistepIndex(host, distance, embed, bound=lambda squares: np.sqrt(squares) / 2)
    assert loose.search(QUERIES[0], K).ids.tolist() == TRUTH[0].tolist()
    assert [recall for _, recall in host.calls] == [1, 1]
    host.calls.clear()
    loose.search(QUERIES[0], K, budget=20)
    assert host.calls == [(512, 0.99)]


def test_squared_distances_change_neither_the_answer_nor_the_meaning_of_t():
    plain = MultistepIndex(CHEAP, distance, embed)
    squared = MultistepIndex(CHEAP, lambda *pair: distance(*pair) ** 2, embed, squared=True)
    for query in QUERIES[:10]:
        one, other = plain.search(query, K, t=6), squared.search(query, K, t=6)
        assert (one.ids.tolist(), one.evaluations) == (other.ids.tolist(), other.evaluations)
        assert other.distances == pytest.approx(one.distances**2)


def test_a_stored_point_finds_itself_through_a_float32_rotation():
    rotation = np.linalg.qr(np.random.default_rng(1).normal(size=(32, 32)))[0]
    rotated = BASE.astype(np.float32) @ rotation.astype(np.float32)
    index = MultistepIndex(rotated, distance, lambda query: query @ rotation)
    assert [index.search(BASE[row], 3).ids[0] for row in range(20)] == list(range(20))


def test_hnswlib_with_deleted_rows_yields_all_the_rest():
    host = hnswlib_host(CHEAP[:50])
    for label in range(7):
        host.mark_deleted(label)
    result = MultistepIndex(host, distance, embed).search(QUERIES[0], 100)
    assert sorted(result.ids) == list(range(7, 50))


def test_cosine_space_bounds_the_distance_between_unit_vectors():
    unit = BASE[:300] / np.linalg.norm(BASE[:300], axis=1, keepdims=True)
    index = MultistepIndex(
        hnswlib_host(BASE[:300], "cosine"), lambda query, row: np.linalg.norm(unit[row] - query)
    )
    for query, true in zip(unit[:20], cdist(unit[:20], unit), strict=True):
        result = index.search(query, K)
        assert result.ids.tolist() == np.argsort(true)[:K].tolist()
        assert result.evaluations <= K + 1


@pytest.mark.parametrize("factory", ["BFlat", "BHNSW16", "BIVF4"])
def test_a_binary_host_bounds_by_hamming_distance(factory):
    bits = BASE[:400] > 0
    codes = np.packbits(bits[:, :24], axis=1)
    host = faiss.index_binary_factory(24, factory)
    host.train(codes)
    host.add(codes)
    index = MultistepIndex(host, lambda one, row: (bits[one] != bits[row]).sum(), codes.__getitem__)
    true = (bits != bits[5]).sum(axis=1)
    assert index.search(5, K).ids.tolist() == np.argsort(true, kind="stable")[:K].tolist()


def test_a_host_whose_scores_are_not_known_distances_needs_a_bound():
    brute = hnswlib.BFIndex("l2", WIDTH)
    brute.init_index(len(CHEAP))
    brute.add_items(CHEAP)
    for host in brute, faiss.IndexFlatIP(WIDTH), hnswlib_host(CHEAP[:9], "ip"):
        with pytest.raises(ValueError, match="pass `bound`"):
            MultistepIndex(host, distance, embed)
    result = MultistepIndex(brute, distance, embed, bound=np.sqrt).search(QUERIES[0], K)
    assert result.ids.tolist() == TRUTH[0].tolist()


def test_a_lossy_host_is_exact_once_its_bound_allows_for_the_coding_error():
    host = faiss_host("SQ4")
    error = np.linalg.norm(host.reconstruct_n(0, len(CHEAP)) - CHEAP, axis=1).max()
    index = MultistepIndex(host, distance, embed, bound=lambda squares: np.sqrt(squares) - error)
    assert np.array_equal([index.search(query, K).ids for query in QUERIES[:10]], TRUTH[:10])


def test_an_index_in_the_dialect_of_hnswlib_is_asked_for_a_recall():
    host, asked = hnswlib_host(), []

    class Augmented:
        space, dim, get_current_count = "l2", WIDTH, host.get_current_count

        def knn_query(self, data, k=1, recall=None):
            asked.append(recall)
            return host.knn_query(data, k)

    result = MultistepIndex(Augmented(), distance, embed).search(QUERIES[0], K)
    assert (result.ids.tolist(), set(asked)) == (TRUTH[0].tolist(), {1})


def test_an_empty_host_gives_an_empty_result():
    result = MultistepIndex(faiss.IndexFlatL2(WIDTH), distance, embed).search(QUERIES[0], K)
    assert (len(result.ids), result.evaluations) == (0, 0)


@pytest.mark.parametrize(
    ("made", "asked", "message"),
    [
        ({"embed": embed}, {"recall": 0.9}, r"calibrate\(queries, k=10\)"),
        ({"embed": embed}, {"recall": 0.9, "t": 3}, "not both"),
        ({}, {}, "dimension 32, but the index has dimension 8"),
        ({"embed": embed, "bound": np.negative}, {}, "rising numbers"),
        ({"embed": embed, "bound": lambda squares: squares + 9}, {}, "exceeds its true distance"),
    ],
)
def test_misuse_is_named(made, asked, message):
    with pytest.raises(ValueError, match=message):
        MultistepIndex(CHEAP, distance, **made).search(QUERIES[0], K, **asked)
