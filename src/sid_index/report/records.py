"""The numbers that a report shows."""

from dataclasses import dataclass, field

from sid_index.dimension.scales import Scales
from sid_index.index.names import Name
from sid_index.partitioning.components import GlobalDimension
from sid_index.search.vectors import Floats


@dataclass(frozen=True)
class Score:
    """Of some queries: their mean recall, its standard error, and the time of one."""

    recall: float
    error: float
    microseconds: float


@dataclass(frozen=True)
class Trial:
    """All queries at one setting: a host's ef or nprobe, or our recall target."""

    setting: float
    overall: Score
    by_partition: tuple[Score | None, ...]  # None for a partition without queries

    @property
    def worst_recall(self) -> float:
        return min(score.recall for score in self.by_partition if score)

    def short_of(self, target: float, errors: float) -> list[int]:
        """The partitions that miss the target by more than so many standard errors."""
        return [
            partition
            for partition, score in enumerate(self.by_partition)
            if score and score.recall + errors * score.error < target
        ]


@dataclass(frozen=True)
class HostTrials:
    knob: str | None
    tuned: Trial  # the least setting whose mean recall meets the target, or else nears the best
    fair: Trial | None  # the least that meets it in every partition
    curve: tuple[Trial, ...]

    def label(self, trial: Trial) -> str:
        return "host" if self.knob is None else f"host at {self.knob}={trial.setting:g}"


@dataclass(frozen=True)
class Comparison:
    """Times are for batches on one thread."""

    k: int
    target: float
    queries: int
    stand_ins: bool  # whether the queries were stored points, hidden from their own search
    truth: str  # what recall refers to
    is_lossy: bool  # whether that is what a compressed host has kept
    ours: Trial
    curve: tuple[Trial, ...]
    host: HostTrials | None

    def speedup_over(self, trial: Trial) -> float:
        return trial.overall.microseconds / self.ours.overall.microseconds


@dataclass(frozen=True)
class EngineTrial:
    """One engine on the host's rows, or on a random part of them."""

    engine: str
    points: int
    bytes_per_point: float
    score: Score


@dataclass(frozen=True)
class Share:
    """One partition that holds points, and the range of their ID."""

    partition: int
    points: int
    lowest_id: float
    median_id: float
    highest_id: float


@dataclass(frozen=True)
class Listed:
    """A point, and the figure for which it is listed."""

    id: Name
    value: float


@dataclass(frozen=True)
class Group:
    """Rows that are near copies of each other."""

    some_ids: tuple[Name, ...]
    rows: int


@dataclass(frozen=True)
class Health:
    duplicates: int  # rows that repeat an earlier one
    most_copied: tuple[Listed, ...]  # with the number of rows that hold the vector
    near_duplicates: int  # further rows that nearly repeat an earlier one
    near_groups: tuple[Group, ...]  # the largest
    zero_rows: int
    unreachable: int | None  # None if the host has no graph of its own
    some_unreachable: tuple[Name, ...]


@dataclass(frozen=True, eq=False)
class Findings:
    title: str
    host: str
    points: int
    measured_points: int  # fewer than `points` if all but `health` comes from a sample
    dimension: int
    metric: str
    estimator: str
    median_id: float
    id_percentiles: dict[int, float]
    global_dimension: GlobalDimension | None  # None if there are too few points
    partitions: tuple[Share, ...]
    hardest: tuple[Listed, ...]  # with their ID
    hubs: tuple[Listed, ...]  # with how many times as often as the average point they are returned
    health: Health
    comparison: Comparison
    engine: str
    engines: tuple[EngineTrial, ...]  # the index's own first; empty if they were not compared
    scales: tuple[Scales, ...] = field(repr=False)
    # For the pictures alone.
    structural_id: Floats = field(repr=False)
    map_vectors: Floats = field(repr=False)
    map_id: Floats = field(repr=False)
