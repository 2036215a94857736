"""The report's pictures, as SVG. None of them holds any of the user's text."""

from collections.abc import Callable
from functools import partial
from io import BytesIO
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from sid_index.report.layout import flat_map
from sid_index.report.records import Comparison, Findings, Trial

_OURS, _HOST, _INK, _RULE = "#0b7a75", "#9aa3af", "#374151", "#e5e7eb"
_HARDNESS = LinearSegmentedColormap.from_list(
    "hardness", matplotlib.colormaps["plasma"](np.linspace(0, 0.88, 32))
)
_STYLE: dict[Any, Any] = {
    "font.size": 10,
    "svg.hashsalt": "sid-index",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": _HOST,
    "axes.axisbelow": True,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "grid.color": _RULE,
    "legend.frameon": False,
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), _INK),
}


class Chart(NamedTuple):
    title: str
    caption: str
    svg: bytes


def dimension_charts(found: Findings) -> list[Chart]:
    charts = [
        _chart(
            "Intrinsic dimension",
            "The higher a point's ID, the more alike its neighbours' distances, and the longer a "
            "search must look. Dashed lines divide the partitions.",
            partial(_histogram, found),
        ),
        _chart(
            "Where the hard points lie",
            f"{len(found.map_id):,} points, drawn so that neighbours lie together. "
            "Distances between islands have no meaning.",
            partial(_map, found),
        ),
    ]
    if found.scales:
        caption = (
            "Noise lifts the small scales; structure is level. The band is the global dimension, "
            "which is corrected for the shortfall of these curves in high dimensions."
        )
        charts.append(_chart("Dimension against scale", caption, partial(_scales, found)))
    return charts


def search_charts(compared: Comparison) -> list[Chart]:
    return [
        _chart(
            "Recall per partition",
            "The dashed line is the target. Bars show one standard error.",
            partial(_recalls, compared),
        ),
        _chart(
            "Cost per partition",
            "Microseconds per query, from the easiest partition to the hardest.",
            partial(_costs, compared),
        ),
        _chart(
            "Recall against speed",
            "Over all queries. Rings mark the settings of the other two charts.",
            partial(_curves, compared),
        ),
    ]


def _chart(title: str, caption: str, draw: Callable[[Axes], None]) -> Chart:
    with matplotlib.rc_context(_STYLE):
        figure, svg = Figure((3.7, 3.1), layout="constrained"), BytesIO()
        draw(figure.add_subplot())
        figure.savefig(svg, format="svg", dpi=200, metadata={"Date": None, "Creator": None})
    return Chart(title, caption, svg.getvalue())


def _scale(found: Findings) -> Normalize:
    return Normalize(*np.percentile(found.structural_id, (2, 98)))


def _histogram(found: Findings, axes: Axes) -> None:
    # A few extreme points would squeeze the rest into one bar, so the last bar takes them.
    values = found.structural_id.astype(np.float64)
    counts, edges = np.histogram(values.clip(max=np.percentile(values, 99.9)).round(4), 60)
    colours = _HARDNESS(_scale(found)(edges[:-1]))
    axes.bar(edges[:-1], counts, np.diff(edges) * 0.9, align="edge", color=colours)
    for share in found.partitions[1:]:
        axes.axvline(share.lowest_id, color=_INK, linewidth=0.8, linestyle="--")
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
    axes.set(xlabel="ID", ylabel="Points")


def _map(found: Findings, axes: Axes) -> None:
    places = flat_map(found.map_vectors)
    size = np.clip(10_000 / len(places), 2, 30)
    look: dict[str, Any] = {"cmap": _HARDNESS, "norm": _scale(found), "linewidths": 0}
    dots = axes.scatter(places.real, places.imag, size, found.map_id, rasterized=True, **look)
    axes.set_axis_off()
    axes.margins(0.02)
    axes.figure.colorbar(dots, label="ID", shrink=0.85, aspect=30).outline.set_visible(False)


def _scales(found: Findings, axes: Axes) -> None:
    if whole := found.global_dimension:
        axes.axhspan(whole.low, whole.high, color=_OURS, alpha=0.1, linewidth=0)
        axes.axhline(whole.value, color=_OURS, linewidth=0.8, linestyle="--")
    for scales, colour in zip(found.scales, (_HARDNESS(0.15), _HARDNESS(0.8)), strict=True):
        scales.plot(axes, color=colour)
    _legend(axes)


def _contenders(compared: Comparison) -> list[tuple[str, str, Trial, tuple[Trial, ...]]]:
    ours, host = [("sid-index", _OURS, compared.ours, compared.curve)], compared.host
    return (
        ours if host is None else [(host.label(host.tuned), _HOST, host.tuned, host.curve), *ours]
    )


def _by_partition(trial: Trial, name: str) -> list[float]:
    return [getattr(score, name, np.nan) for score in trial.by_partition]


def _recalls(compared: Comparison, axes: Axes) -> None:
    for label, colour, trial, _ in _contenders(compared):
        recalls, errors = _by_partition(trial, "recall"), _by_partition(trial, "error")
        axes.errorbar(range(len(recalls)), recalls, errors, fmt="o-", color=colour, label=label)
    axes.axhline(compared.target, color=_INK, linewidth=0.8, linestyle="--")
    axes.set_ylim(top=1.004)
    _label_partitions(axes, compared, f"Recall@{compared.k}")


def _costs(compared: Comparison, axes: Axes) -> None:
    contenders = _contenders(compared)
    for place, (label, colour, trial, _) in enumerate(contenders):
        times = _by_partition(trial, "microseconds")
        middles = np.arange(len(times)) + 0.38 * (place - (len(contenders) - 1) / 2)
        axes.bar(middles, times, 0.36, color=colour, label=label)
    _label_partitions(axes, compared, "µs per query")


def _label_partitions(axes: Axes, compared: Comparison, measure: str) -> None:
    count = len(compared.ours.by_partition)
    axes.set(xlabel="Partition", ylabel=measure, xticks=range(0, count, count // 11 + 1))
    _legend(axes)


def _curves(compared: Comparison, axes: Axes) -> None:
    for label, colour, chosen, curve in _contenders(compared):
        recalls = [trial.overall.recall for trial in (*curve, chosen)]
        speeds = [1e6 / trial.overall.microseconds for trial in (*curve, chosen)]
        axes.plot(recalls[:-1], speeds[:-1], ".-", color=colour, label=label.split()[0])
        axes.plot(recalls[-1], speeds[-1], "o", color=colour, markersize=11, fillstyle="none")
    axes.set(xlabel=f"Mean recall@{compared.k}", ylabel="Queries per second", yscale="log")
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.yaxis.set_minor_formatter(NullFormatter())
    _legend(axes)


def _legend(axes: Axes) -> None:
    axes.legend(
        loc="lower right",
        bbox_to_anchor=(1, 1),
        ncols=2,
        borderaxespad=0,
        handlelength=1,
        columnspacing=1,
    )
