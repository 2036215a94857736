"""Which columns of a table are the vector, and which is the id. Where that is unclear, ask."""

import glob
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from fnmatch import fnmatchcase

from sid_index.cli.readers.records import IdColumn, Request, listed, quoted

_MAIN_ID = re.compile(r"_?ids?", re.IGNORECASE)
_OTHER_ID = re.compile(r"(?i:(.*[\W_])?(id|ids|uuid|guid|key|pk))|.*[a-z](Id|ID)")
_ROW_NUMBER = re.compile(r"|index|idx|row|level_0|unnamed: \d+(\.\d+)?|__index_level_\d+__", re.I)
_LABEL = re.compile(r"labels?|class|target|category|cluster", re.IGNORECASE)
_EMBEDDING = re.compile(r"(.*[\W_])?(embeddings?|emb|vectors?|vec)", re.IGNORECASE)
_VECTOR = re.compile(_EMBEDDING.pattern + r"|values|train|base|xb?|data", re.IGNORECASE)
_NUMBER = re.compile(r"\d{1,18}")
_DIGITS = "\0"  # stands for the number in a name


class Kind(Enum):
    NUMBER = auto()
    INTEGER = auto()  # whole numbers unlike the other columns, which may be ids
    LIST = auto()
    BARE_LIST = auto()  # text such as "1 2 3", which may as well be a phone number
    TEXT = auto()
    OTHER = auto()


_NUMBERS, _TEXTS = (Kind.NUMBER, Kind.INTEGER), (Kind.TEXT, Kind.BARE_LIST)


@dataclass(frozen=True)
class Columns:
    vector: list[str]  # one column of lists, or a column per coordinate
    is_list: bool
    ids: str | None
    others: tuple[str, ...]


def choose_columns(
    kinds: Mapping[str, Kind], request: Request, index: str | None = None
) -> Columns:
    """`index` is a column that the file itself marks as its row labels."""
    names = list(kinds)
    asked = matching(names, request.patterns)
    index = None if index in request.patterns else index
    spare = [n for n in names if n not in request.patterns and (n or kinds[n] is not Kind.OTHER)]
    ids = choose_ids(names if request.id_column is not None else spare, request.id_column, index)
    free = {n: kinds[n] for n in asked or names if n != ids and n != index}
    free = {n: kind for n, kind in free.items() if n in request.patterns or not is_id_name(n)}
    lists = _list_columns(free, bool(asked))
    vector = [choose_one(lists, names)] if lists else list(free) if asked else _coordinates(free)
    if not vector:
        raise _no_vectors(names)
    taken = set(vector)
    others = [name for name in names if name not in taken]
    texts = [n for n in others if kinds[n] in _TEXTS and not _LABEL.fullmatch(n)]
    if ids is None and request.id_column is None and len(texts) == 1:
        ids = texts[0]
    return Columns(vector, bool(lists), ids, tuple(name for name in others if name != ids))


def _list_columns(kinds: Mapping[str, Kind], asked: bool) -> list[str]:
    """The columns that may each hold whole vectors.

    One named like an embedding counts whatever it holds. It is then read or refused, and other
    columns never stand in for it.
    """
    lists = [name for name, kind in kinds.items() if kind is Kind.LIST]
    bare = [name for name, kind in kinds.items() if kind is Kind.BARE_LIST]
    numeric = [name for name, kind in kinds.items() if kind in _NUMBERS]
    named = [name for name in kinds if is_embedding_name(name)]
    if readable := [name for name in named if name in lists + bare]:
        return readable
    if asked and len(kinds) > 1:
        return lists
    # A number such as has_embedding is no vector, but "1,5" under `embedding` may be one.
    if named := [n for n in named if n not in numeric or n.isalpha()]:
        if named[0] in numeric and any(n != named[0] and not _LABEL.fullmatch(n) for n in numeric):
            raise ValueError(
                f"Either {quoted(named[0])} alone or the columns {listed(numeric)} could be the "
                "vectors. Name them with column, or drop the header if it is a title."
            )
        return named
    if lists or not bare or not numeric:
        return lists or bare
    if _numbered_stem(numeric) in (None, _stem(bare[0])):
        raise ValueError(
            f"Either the lists in {quoted(bare[0])} or the columns {listed(numeric)} could be the "
            "vectors. Name them with column."
        )
    return []


def is_attribute(name: str, ids: str | None, request: Request) -> bool:
    """A column such as `tenant` may be taken for the ids, and is still one to filter by."""
    if name in request.attributes:
        return True
    if name == ids and (_MAIN_ID.fullmatch(name) or _ROW_NUMBER.fullmatch(name)):
        return False
    return any(fnmatchcase(name, pattern) for pattern in request.attributes) and name != ""


def is_embedding_name(name: str) -> bool:
    return _EMBEDDING.fullmatch(name) is not None


def is_id_name(name: str) -> bool:
    return any(pattern.fullmatch(name) for pattern in (_MAIN_ID, _OTHER_ID, _ROW_NUMBER))


def matching(names: Sequence[str], patterns: Sequence[str]) -> list[str]:
    """The names that each pattern matches, in the order of the patterns."""
    found: list[str] = []
    known = set(names)
    for pattern in patterns:
        matches = [pattern] if pattern in known else [n for n in names if fnmatchcase(n, pattern)]
        if not matches:
            raise ValueError(f"Nothing is named {quoted(pattern)}. Set column to {listed(names)}.")
        found += _by_number(matches)
    return list(dict.fromkeys(found))


def choose_ids(names: Sequence[str], asked: IdColumn, index: str | None = None) -> str | None:
    if asked is False:
        return None
    if asked is not None:
        if asked not in names:
            raise ValueError(f"Nothing is named {quoted(asked)}. Set id_column to {listed(names)}.")
        return asked
    main, other, row_numbers = (
        [name for name in names if pattern.fullmatch(name)]
        for pattern in (_MAIN_ID, _OTHER_ID, _ROW_NUMBER)
    )
    marked = [] if index is None or index in row_numbers else [index]
    # pandas puts each new row number before the older ones, which say more.
    found = main or marked or other or row_numbers[-1:]
    if len(found) > 1:
        raise ValueError(f"Any of {listed(found)} could be the ids. Name one with id_column.")
    return found[0] if found else None


def choose_one(candidates: Sequence[str], names: Sequence[str]) -> str:
    """The one list column or matrix that holds the vectors."""
    if not candidates:
        raise _no_vectors(names)
    likely = [name for name in candidates if _VECTOR.fullmatch(name)] or candidates
    if len(likely) > 1:
        raise ValueError(f"Any of {listed(likely)} could be the vectors. Name one with column.")
    return likely[0]


def check_unique(names: Collection[str]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"Several columns are named {quoted(repeated[0])}. Rename them.")


def _numbered_stem(names: list[str]) -> str | None:
    """What most of these names share, if they differ only by a number."""
    stems = Counter(_stem(name) for name in names if name[-1:].isdecimal())
    stem, size = stems.most_common(1)[0] if stems else ("", 0)
    return stem if size > 1 and 2 * size > len(names) else None


def _coordinates(kinds: Mapping[str, Kind]) -> list[str]:
    numeric = [n for n, kind in kinds.items() if kind in _NUMBERS and not _LABEL.fullmatch(n)]
    stem = _numbered_stem(numeric)
    for name in numeric:
        if kinds[name] is Kind.INTEGER and not _stem(name) == stem != _DIGITS:
            raise ValueError(
                f"Column {quoted(name)} holds whole numbers, unlike the rest. If they are ids, "
                f"set id_column={quoted(name)}; if coordinates, set column='*'."
            )
    return numeric if stem is None else _family(stem, numeric, kinds)


def _family(stem: str, numeric: list[str], kinds: Mapping[str, Kind]) -> list[str]:
    """Columns such as dim_0, dim_1. One that holds text is damaged, and must not just vanish."""
    if strays := [name for name in numeric if _stem(name) != stem]:
        pattern = glob.escape(stem).replace(_DIGITS, "[0-9]*")
        raise ValueError(
            f"It is unclear whether {listed(strays)} belong to the vector. Set column="
            f"{quoted(pattern)} to leave them out, or column='*' to take every column."
        )
    family = _by_number([name for name in kinds if _stem(name) == stem])
    if stem != _DIGITS:
        return family
    # Without a header, words may come before the numbers, and a label after.
    places = [at for at, name in enumerate(family) if kinds[name] is Kind.NUMBER]
    return family[places[0] : places[-1] + 1]


def _by_number(names: list[str]) -> list[str]:
    """Numbered columns in the order of their numbers, which sorting by name would have lost."""
    if len(set(map(_stem, names))) > 1:
        return names
    return sorted(names, key=lambda name: [int(run) for run in _NUMBER.findall(name)])


def _stem(name: str) -> str:
    return _NUMBER.sub(_DIGITS, name)


def _no_vectors(names: Sequence[str]) -> ValueError:
    return ValueError(
        f"No vectors were found among {listed(names) or 'its contents'}. Save them as numbers, "
        "as one column of lists such as [0.1, 0.2], or as a 2-D array, and name it with column."
    )
