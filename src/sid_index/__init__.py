"""Hold a stated recall on a FAISS or hnswlib index, and measure local intrinsic dimension."""

from importlib import import_module
from typing import Any

# Each name loads on first use, so that importing the package costs nothing.
_HOMES = {
    "augment": "api.augment",
    "build": "api.augment",
    "load": "api.load",
    "shard": "api.shard",
    "warm_up": "api.warm_up",
    "ShardError": "sharding.store",
    "MultistepIndex": "multi_step.index",
    "multistep": "multi_step.index",
    "t_for_recall": "multi_step.index",
    "t_from_ged": "multi_step.index",
    "estimate": "api.estimate",
    "estimators": "api.estimate",
    "global_dimension": "api.global_dimension",
    "dimension_by_scale": "api.global_dimension",
    "neighbourhood": "api.neighbourhood",
    "partition": "api.partition",
    "partitioned": "api.partitioned",
    "near_duplicates": "api.duplicates",
    "anomaly_scores": "api.anomalies",
    "rank_features": "dimension.features",
    "percentiles": "api.estimate",
    "propagate": "dimension.smoothing",
    "smooth": "dimension.smoothing",
    "spanner": "api.neighbourhood",
    "kissing_bounds": "dimension.kissing",
    "kissing_number": "dimension.kissing",
    "Neighbourhood": "dimension.neighbourhood",
    "gives_dimension": "hooks",
    "PluginError": "hooks",
    "hookimpl": "hooks",
    "register": "hooks",
    "unregister": "hooks",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
