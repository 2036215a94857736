"""What to do about the numbers. Each rule speaks only when its own figures call for it."""

from collections.abc import Iterator

from sid_index.report.records import Comparison, Findings, HostTrials
from sid_index.report.wording import counted, shown, some_of

_ERRORS = 2.5  # standard errors by which a shortfall is no accident
_MANY_COPIES = 0.001  # of the points
_STRONG_HUB = 20  # times the average point
_FEW_QUERIES = 50  # per partition


def advice_for(found: Findings) -> list[str]:
    return [*_on_search(found, found.comparison), *_on_health(found)]


def _on_search(found: Findings, compared: Comparison) -> Iterator[str]:
    if short := compared.ours.short_of(compared.target, _ERRORS):
        yield (
            f"sid-index is under {compared.target:g} in partition {', '.join(map(str, short))} on "
            "these queries. Calibrate on real ones: index.calibrate(queries), or tune --queries."
        )
    if compared.is_lossy:
        yield (
            f"Recall here is against {compared.truth}. Against the originals it is lower, often "
            "by far. To measure and hold that, pass them: augment(vectors=...), or tune --vectors."
        )
    if compared.host is not None:
        yield from _on_host(found, compared, compared.host)
    if compared.queries < _FEW_QUERIES * len(found.partitions):
        yield "With so few queries, the figures per partition are rough. Pass 1,000 real ones."
    elif compared.stand_ins:
        yield (
            "Stored points stood in for queries. If yours are of another kind, such as questions "
            "about documents, pass a sample: they are often harder."
        )


def _on_host(found: Findings, compared: Comparison, host: HostTrials) -> Iterator[str]:
    tuned, target = host.tuned, compared.target
    if tuned.overall.recall < target:
        best = max(host.curve, key=lambda trial: trial.overall.recall)
        yield (
            f"The host stayed under {target:g}: the best was {best.overall.recall:.3f}, from the "
            f"{host.label(best)}. Its codes or its graph hold it back. Search the augmented index."
        )
    elif short := tuned.short_of(target, _ERRORS):
        scores = {each: score for each in short if (score := tuned.by_partition[each])}
        worst = min(scores, key=lambda each: scores[each].recall)
        share = next(share for share in found.partitions if share.partition == worst)
        text = (
            f"One {host.knob} does not suit this data. The host's mean of "
            f"{tuned.overall.recall:.3f} hides {scores[worst].recall:.3f} in partition {worst}, "
            f"whose median ID is {share.median_id:.1f}. Search the augmented index"
        )
        if host.fair is not None:
            cost = host.fair.overall.microseconds / tuned.overall.microseconds
            text += f", or raise {host.knob} to {host.fair.setting:g} at {cost:.1f}x the time"
        yield text + "."
    elif compared.speedup_over(tuned) <= 1:
        yield f"The {host.label(tuned)} already holds {target:g} and is as fast. You can keep it."


def _on_health(found: Findings) -> Iterator[str]:
    health = found.health
    if health.unreachable:
        yield (
            f"The host can never return {counted(health.unreachable, 'point')}: no link leads "
            "there. The augmented index links them. For the host, rebuild with a larger M"
            + (" and without duplicates." if health.duplicates >= health.unreachable else ".")
        )
    if health.duplicates > _MANY_COPIES * found.points:
        most = health.most_copied[0]
        yield (
            f"{health.duplicates / found.points:.1%} of the rows repeat an earlier one; "
            f"{most.value:,.0f} rows hold the vector of id {shown(most.id)}. Copies crowd results "
            "and clog a host's graph. Store each vector once."
        )
    if health.near_duplicates > _MANY_COPIES * found.points:
        yield (
            f"{health.near_duplicates / found.points:.1%} of the rows nearly repeat another, "
            f"such as ids {some_of(health.near_groups[0])}. They crowd results too. "
            "sid_index.near_duplicates lists them."
        )
    if health.zero_rows:
        yield (
            f"All values are zero in {counted(health.zero_rows, 'row')}. That often means an empty "
            "input or a failed embedding, so check the source."
        )
    if found.hubs and found.hubs[0].value >= _STRONG_HUB:
        hub = found.hubs[0]
        cure = (
            "Inner product favours long vectors; if length has no meaning here, use cosine."
            if found.metric == "ip"
            else "Check whether the hubs are blank or generic items, and drop those."
        )
        yield f"Id {shown(hub.id)} is returned {hub.value:,.0f}x as often as the average. {cure}"
