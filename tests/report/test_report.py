import json

import faiss
import hnswlib
import numpy as np
import pytest
from dimension.shapes import gaussian, nearest

import sid_index
from sid_index.hosts.reading import read_host
from sid_index.report.host_search import HostSearch, only_rows


def hnsw(points, degree=6):
    host = faiss.IndexHNSWFlat(points.shape[1], degree)
    host.add(points)
    return host


@pytest.fixture(scope="module")
def measured():
    points, queries = gaussian(8000, 24), gaussian(400, 24, seed=1)
    host = hnsw(points)
    index = sid_index.augment(host)
    return points, queries, host, index, index.report(queries)


def test_the_hosts_recall_is_what_faiss_gives_at_the_least_sufficient_ef(measured):
    points, queries, host, index, report = measured
    truth, _ = nearest(points, 10, queries)

    def recalls(ef):
        host.hnsw.efSearch = int(ef)
        return (host.search(queries, 10)[1][:, :, None] == truth[:, None]).any(axis=2).mean(axis=1)

    tuned = report.findings.comparison.host.tuned
    assert recalls(tuned.setting).mean() >= 0.95 > recalls(0.8 * tuned.setting).mean()
    filed = index.partitions[truth[:, 0]]
    expected = [recalls(tuned.setting)[filed == each].mean() for each in range(5)]
    assert [score.recall for score in tuned.by_partition] == pytest.approx(expected, abs=0.003)


def test_our_recall_and_the_dimensions_are_the_indexs_own(measured):
    _, queries, _, index, report = measured
    plain = json.loads(json.dumps(report.to_dict(), allow_nan=False))
    ours = plain["comparison"]["ours"]["overall"]["recall"]
    assert ours == pytest.approx(index.audit(queries).recall, abs=0.002)
    assert plain["median_id"] == pytest.approx(np.median(index.structural_id))
    assert plain["hardest"][0]["id"] == index.ids[index.structural_id.argmax()]
    assert [share["points"] for share in plain["partitions"]] == [1600] * 5
    assert f"{ours:.3f}" in str(report)


def test_the_top_hub_is_that_of_brute_force():
    points = gaussian(1500, 40)
    points[77] *= 0.05
    report = sid_index.build(points, "Flat").report()
    returns = np.bincount(nearest(points, 10)[0].ravel())
    hub = report.findings.hubs[0]
    assert (hub.id, hub.value) == (77, pytest.approx(returns[77] / 10))
    assert any("Id 77 is returned" in line for line in report.advice)


def test_stand_ins_do_not_flatter_the_host():
    index = sid_index.augment(hnsw(gaussian(15_000, 16), 8))
    real, stored = (
        index.report(queries).findings.comparison for queries in (gaussian(400, 16, 1), None)
    )
    assert stored.stand_ins and not real.stand_ins
    at_least_ef = [each.host.curve[0].overall.recall for each in (real, stored)]
    assert at_least_ef[1] == pytest.approx(at_least_ef[0], abs=0.04)


def test_a_host_without_some_rows_still_finds_the_others():
    points = gaussian(2000, 8)
    kept = np.arange(2000) % 20 > 0
    host = hnsw(points, 16)
    kept[host.hnsw.entry_point] = False
    search = HostSearch.of(only_rows(read_host(host), kept))
    assert (search.at(64)(points[kept], 1)[:, 0] == np.arange(kept.sum())).mean() > 0.99


def test_planted_faults_are_counted_named_and_advised_on():
    points = gaussian(1000, 8) + 5
    points[100:104], points[200] = points[7], 0
    host = hnsw(points, 16)
    lost = int(np.flatnonzero(faiss.vector_to_array(host.hnsw.levels)[300:] == 1)[0]) + 300
    links = faiss.vector_to_array(host.hnsw.neighbors)
    faiss.copy_array_to_vector(np.where(links == lost, 0, links), host.hnsw.neighbors)
    report = sid_index.augment(host).report()
    health = report.findings.health
    assert (health.duplicates, health.zero_rows) == (4, 1)
    assert [(each.id, each.value) for each in health.most_copied] == [(7, 5)]
    host.hnsw.efSearch = 1000
    never_found = set(range(1000)) - set(host.search(points[:50], 1000)[1].ravel())
    assert lost in never_found and set(health.some_unreachable) == never_found
    for words in "never return", "repeat an earlier", "zero in 1 row.":
        assert any(words in line for line in report.advice)


@pytest.mark.parametrize(
    ("factory", "metric", "knob"),
    [
        ("IVF16,Flat", "ip", "nprobe"),
        ("IDMap,HNSW8,SQ8", "cosine", "efSearch"),
        ("PCA32,HNSW8", "l2", "efSearch"),
        ("Flat", "l2", None),
        ("hnswlib", "cosine", "ef"),
        ("BHNSW8", "l2", "efSearch"),
    ],
)
def test_each_kind_of_host_is_tuned_by_its_own_knob(factory, metric, knob):
    points = gaussian(1000, 32)
    points = np.packbits(points > 0, axis=1) if factory[0] == "B" else points
    host = sid_index.build(points, factory, metric=metric).report().findings.comparison.host
    assert host.knob == knob and host.tuned.overall.recall >= 0.95


def test_a_host_that_cannot_reach_the_target_is_said_to():
    points = gaussian(1000, 16)
    host = faiss.index_factory(16, "PQ4x4np")
    host.train(points)
    host.add(points)
    report = sid_index.augment(host, vectors=points).report(gaussian(100, 16, 1))
    assert report.findings.comparison.host.fair is None
    assert "The host stayed under 0.95" in report.advice[0]


@pytest.mark.parametrize("deleted_before", [True, False])
def test_deleted_points_are_left_out(deleted_before):
    host = hnswlib.Index("l2", 8)
    host.init_index(600)
    host.add_items(gaussian(600, 8), np.arange(600) + 1000)
    index = host if deleted_before else sid_index.augment(host)
    for label in range(1000, 1300):
        index.mark_deleted(label)
    found = (sid_index.augment(host) if deleted_before else index).report().findings
    assert found.points == 300 and min(point.id for point in found.hardest + found.hubs) >= 1300
    assert found.comparison.host.tuned.overall.recall >= 0.95


@pytest.mark.parametrize("points", [gaussian(2, 1), gaussian(9, 3), np.ones((60, 4)), np.eye(30)])
def test_tiny_or_constant_data_gets_a_page(points):
    report = sid_index.build(points).report()
    assert report.findings.comparison.ours.overall.recall == 1
    assert report._repr_html_().count("<img") == 5 + len(report.findings.scales[:1])


def test_near_copies_the_global_dimension_and_its_scales_are_shown():
    points = gaussian(1000, 6)
    points = np.vstack([points, points[[7, 7, 7, 9]] + 1e-4 * gaussian(4, 6, 1), points[[3]]])
    report = sid_index.build(points, ids=np.arange(1005) + 5000).report()
    plain = json.loads(json.dumps(report.to_dict(), allow_nan=False))
    assert (plain["health"]["duplicates"], plain["health"]["near_duplicates"]) == (1, 4)
    assert plain["health"]["near_groups"] == [
        {"some_ids": [5007, 6000, 6001], "rows": 4},
        {"some_ids": [5009, 6003], "rows": 2},
    ]
    assert plain["global_dimension"]["value"] == pytest.approx(6, rel=0.05)
    assert (
        plain["scales"]["gride"]["values"] == sid_index.dimension_by_scale(points).values.tolist()
    )
    for text in str(report), report._repr_html_():
        assert "Global dimension: 6.0" in text and "5007, 6000, 6001, ..." in text


@pytest.fixture(scope="module")
def compressed():
    points = gaussian(3000, 16)
    host = faiss.index_factory(16, "IVF16,PQ8x4fs")
    host.train(points)
    host.add(points)
    return points, host


@pytest.mark.parametrize("with_originals", [False, True])
def test_the_host_engine_is_reported_with_its_truth_and_the_other_engine(
    compressed, with_originals
):
    (points, host), queries = compressed, gaussian(300, 16, 1)
    given = {"vectors": points} if with_originals else {}
    index, other = (sid_index.augment(host, engine=name, **given) for name in ("host", "graph"))
    report, audit = index.report(queries), index.audit(queries)
    found = report.findings
    assert found.comparison.ours.overall.recall == pytest.approx(audit.recall, abs=0.002)
    assert (
        found.comparison.truth == audit.truth and ("original" in audit.truth[:12]) == with_originals
    )
    assert any("Against the originals" in line for line in report.advice) != with_originals
    assert [each.engine for each in found.engines] == ["host", "graph"]
    # Once scans are frequent, an index keeps a byte for each component of a row.
    for trial, made in zip(found.engines, (index, other), strict=True):
        assert trial.bytes_per_point == pytest.approx(made.stats()["bytes"] / 3000, abs=17)
        assert trial.score.recall == pytest.approx(made.audit(queries).recall, abs=0.002)
    assert "With engine='graph' it would take" in " ".join(str(report).split())


def test_codes_that_only_the_host_can_hold_get_a_report():
    points, host = gaussian(1500, 4), faiss.index_factory(4, "IVF4,PQ1x9np")
    host.train(points)
    host.add(points)
    found = sid_index.augment(host).report().findings
    assert found.engine == "host" and found.comparison.is_lossy and found.engines == ()
    assert found.comparison.ours.overall.recall >= 0.95


def test_the_engines_of_a_large_host_are_compared_on_a_part(compressed, monkeypatch):
    monkeypatch.setattr("sid_index.report.engines.MOST_POINTS", 1000)
    found = sid_index.augment(compressed[1], engine="graph").report().findings
    assert [(each.engine, each.points) for each in found.engines] == [
        ("graph", 1000),
        ("host", 1000),
    ]
    assert sid_index.augment(hnsw(compressed[0][:1500])).report().findings.engines == ()


def test_an_index_of_one_point_is_refused():
    with pytest.raises(ValueError, match="at least 2 points"):
        sid_index.build(gaussian(1, 4)).report()
