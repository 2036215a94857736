"""How far a walk goes. Ratios are of squared distances, and all concern estimates."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Rule:
    """How a query gets its ratio from its first neighbours.

    Their stored ID picks its class. Its surprise, the log of its radius over theirs, then scales
    that class's ratio by 2 ** (lean · surprise).
    """

    cuts: tuple[float, ...] = ()  # the hardness at which each later class starts
    lean: float = 0.0
    surprises: tuple[float, float] = (0.0, 0.0)  # the least and the most that count


@dataclass(frozen=True)
class Effort:
    ratios: tuple[float, ...]  # per class: stop once the frontier is this many times the k-th best
    gate: float  # score exactly up to the k-th best plus this many times its root
    rule: Rule = Rule()
    work: float = 0.0  # the estimates that a walk is expected to need

    @classmethod
    def fixed(cls, ratio: float, margin: float = 0.0, work: float = 0.0) -> "Effort":
        """The same for every query."""
        return cls((ratio,), margin, work=work)

    @property
    def widest(self) -> float:
        """The largest ratio that any query can get."""
        return float(max(self.ratios) * 2 ** (self.rule.lean * self.rule.surprises[1]))
