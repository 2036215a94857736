import json

import faiss
import pytest
from index.scenes import IDS, QUERIES, ROWS, built
from prometheus_client import CollectorRegistry

from sid_index.prometheus import IndexCollector


def test_metrics_follow_the_index():
    index, registry = built(), CollectorRegistry()
    registry.register(IndexCollector(index, {"name": "a"}))

    def value(name, **labels):
        return registry.get_sample_value(f"sid_index_{name}", {"name": "a", **labels})

    assert (value("recall"), value("recall_target"), value("queries_total")) == (None, 0.95, 0)
    assert ROWS.nbytes < value("bytes") < 1.5 * ROWS.nbytes
    index.search(QUERIES, 10)
    index.remove_ids(IDS[:2000])
    index.maintain()
    stats = json.loads(json.dumps(index.stats(), allow_nan=False))
    assert 0.9 < value("recall") == stats["recall"]
    assert value("partition_recall", partition="4") == stats["recall_by_partition"][4]
    assert (value("queries_total"), value("rows"), value("refits_total")) == (300, 1000, 1)


def test_a_plain_host_is_refused():
    with pytest.raises(TypeError, match="augmented index"):
        IndexCollector(faiss.IndexFlat(4))
