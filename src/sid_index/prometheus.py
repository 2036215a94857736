"""An index's `stats()` as Prometheus metrics."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

try:
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
    from prometheus_client.registry import Collector
except ImportError as error:
    raise ImportError(
        'Metrics need prometheus-client. Install it with: pip install "sid-index[prometheus]"'
    ) from error

_GAUGES = {
    "recall": "Recall on a sample of this process's queries, against exact search.",
    "recall_error": "The standard error of that recall.",
    "rows": "Vectors that can be found.",
    "pending": "Rows that wait for upkeep. They are found meanwhile.",
    "upkeep_running": "Whether a check of new rows, a recalibration or a refit is under way.",
    "bytes": "The size of the index's arrays, mapped ones too.",
}
_COUNTERS = {
    "queries": "Queries answered.",
    "checks": "Queries compared with exact search.",
    "scans": "Queries answered by a scan.",
    "raises": "Times that searches were made deeper, because checked recall fell short.",
    "refits": "Refits finished.",
    "recalibrations": "Recalibrations finished.",
    "failures": "Times that upkeep failed.",
}
_BY_PARTITION = {
    "recall_by_partition": ("partition_recall", "Recall in each partition; 0 is the easiest."),
    "recall_error_by_partition": ("partition_recall_error", "The standard error of each."),
}


class IndexCollector(Collector):
    """Register it with a `prometheus_client` registry. Each scrape reads `stats()`.

    index: an index, or a function that returns the present one, for a service that reloads.
    labels: put on every sample, such as the name of the worker.
    """

    def __init__(self, index: Any, labels: Mapping[str, Any] | None = None) -> None:
        if not (hasattr(index, "stats") or callable(index)):
            raise TypeError(
                f"index must be an augmented index or a function that returns one, but is a "
                f"{type(index).__name__}."
            )
        self._index: Callable[[], Any] = (lambda: index) if hasattr(index, "stats") else index
        self._labels = {name: str(value) for name, value in (labels or {}).items()}

    def describe(self) -> list[Metric]:
        """Nothing, so that registering needs no index yet."""
        return []

    def collect(self) -> Iterator[Metric]:
        """A recall has no sample until a query has been checked."""
        index = self._index()
        stats = {**index.stats(), "recall_target": index.recall}
        names, values = list(self._labels), list(self._labels.values())
        gauges = {**_GAUGES, "recall_target": "The recall that was asked for."}
        for kind, texts in ((GaugeMetricFamily, gauges), (CounterMetricFamily, _COUNTERS)):
            for key, text in texts.items():
                if stats.get(key) is not None:
                    family = kind(f"sid_index_{key}", text, labels=names)
                    family.add_metric(values, float(stats[key]))
                    yield family
        for key, (name, text) in _BY_PARTITION.items():
            family = GaugeMetricFamily(f"sid_index_{name}", text, labels=[*names, "partition"])
            for partition, value in enumerate(stats.get(key) or ()):
                if value is not None:
                    family.add_metric([*values, str(partition)], value)
            yield family
