"""The sentences and the table that the terminal and the page share."""

from sid_index.index.names import Name
from sid_index.report.records import Comparison, Findings, Group, Score, Share, Trial

_LONGEST_NAME = 80
_NOT_COMPARED = {
    "graph": "With engine='host', not measured here, it would run at about the host's own speed.",
    "host": "With engine='graph', not measured here, it would be larger and often much faster.",
}


def shown(name: Name) -> str:
    """Users' text, short, and without control characters that a terminal would obey."""
    text = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(name))
    return text if len(text) <= _LONGEST_NAME else text[: _LONGEST_NAME - 3] + "..."


def some_of(group: Group) -> str:
    return ", ".join(map(shown, group.some_ids)) + ", ..." * (group.rows > len(group.some_ids))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + "s" * (count != 1)


def subject(found: Findings) -> str:
    text = f"{found.points:,} points of dimension {found.dimension}, {found.metric}. "
    if found.measured_points < found.points:
        return text + (
            f"Duplicates and unreachable points are counted among all of them; the rest is "
            f"measured on a random {found.measured_points:,}, in a new {found.host} index."
        )
    return text + f"Host: {found.host}."


def dimension_summary(found: Findings) -> str:
    low, high = found.id_percentiles[5], found.id_percentiles[95]
    whole = f"Global dimension: {found.global_dimension}. " if found.global_dimension else ""
    return whole + (
        f"Local intrinsic dimension (ID, by {found.estimator!r}): median {found.median_id:.1f}; "
        f"nine points in ten lie between {low:.1f} and {high:.1f}."
    )


def speed_summary(compared: Comparison) -> list[str]:
    host = compared.host
    if host is None:
        return [
            "The host could not be searched for comparison: it cannot be copied or searched "
            "through its adapter, or it has a transform and needs real queries."
        ]
    lines = [
        f"sid-index is {_times(compared.speedup_over(host.tuned))} the {host.label(host.tuned)}, "
        f"whose mean recall is {host.tuned.overall.recall:.3f}."
    ]
    if host.fair is None:
        lines.append(f"No setting tried gives the host {compared.target:g} in every partition.")
    elif host.fair is not host.tuned:
        lines.append(
            f"It is {_times(compared.speedup_over(host.fair))} the {host.label(host.fair)}, "
            f"which it needs to hold {compared.target:g} in every partition."
        )
    return lines


def engine_summary(found: Findings) -> str:
    text = f"The index uses engine={found.engine!r}"
    if not found.engines:
        return f"{text}. {_NOT_COMPARED.get(found.engine, '')}"
    own, *others = found.engines
    text += f", at {own.bytes_per_point:,.0f} bytes a point."
    if own.points < found.measured_points:
        text += f" The engines were compared on a random {own.points:,} of the points."
    for other in others:
        speedup = own.score.microseconds / other.score.microseconds
        times = f"{speedup:.2f}" if speedup < 1 else f"{speedup:.1f}"
        text += (
            f" With engine={other.engine!r} it would take {other.bytes_per_point:,.0f} bytes a "
            f"point and be {times}x as fast, at recall {other.score.recall:.3f}."
        )
    return text


def method(compared: Comparison) -> str:
    queries = "stored points, each hidden from its own search" if compared.stand_ins else "queries"
    return (
        f"Recall@{compared.k} against exact search of {compared.truth}, ± one standard error, on "
        f"{compared.queries:,} {queries}. Times are per query, in batches on one thread."
    )


def partition_table(found: Findings) -> tuple[list[str], list[list[str]]]:
    """The header and the rows. The last row is for all partitions together."""
    header, trials = ["Partition", "Points", "ID"], _trials(found.comparison)
    for name in trials:
        header += [f"{name} recall", f"{name} µs"]
    rows = []
    for share in found.partitions:
        scores = [trial.by_partition[share.partition] for trial in trials.values()]
        rows.append([_label(share, found), f"{share.points:,}", _range(share), *_cells(scores)])
    overall = _cells([trial.overall for trial in trials.values()])
    return header, [*rows, ["all", f"{found.measured_points:,}", "", *overall]]


def _trials(compared: Comparison) -> dict[str, Trial]:
    return ({"Host": compared.host.tuned} if compared.host else {}) | {"Our": compared.ours}


def _label(share: Share, found: Findings) -> str:
    ends = {found.partitions[0]: " easiest", found.partitions[-1]: " hardest"}
    return str(share.partition) + (ends.get(share, "") if len(ends) == 2 else "")


def _range(share: Share) -> str:
    return f"{share.lowest_id:.1f}-{share.highest_id:.1f}"


def _cells(scores: list[Score | None]) -> list[str]:
    cells = []
    for score in scores:
        if score is None:
            cells += ["", ""]
        else:
            error = f"{score.error:.3f}".removeprefix("0")
            cells += [f"{score.recall:.3f} ±{error}", f"{score.microseconds:,.1f}"]
    return cells


def _times(speedup: float) -> str:
    return f"{speedup:.1f}x as fast as"
