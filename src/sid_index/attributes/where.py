"""The `where=` language, which is that of Chroma and Pinecone, as conditions on rows."""

from collections.abc import Mapping
from typing import Any

from sid_index.attributes.column import Column
from sid_index.attributes.intervals import complement, equal_to, key_of, within
from sid_index.attributes.keys import KINDS, MOST, NO_TAGS, UNKNOWN
from sid_index.attributes.table import Attributes
from sid_index.attributes.values import LISTS, form_of
from sid_index.search.conditions import NOTHING, AllOf, AnyOf, Condition, InColumn, Not, all_of

Where = Mapping[str, Any]

_MAPPINGS = (dict, Mapping)  # the first is much quicker to test for
_BOUNDS = ("$gt", "$gte", "$lt", "$lte")
_OPERATORS = ("$eq", "$ne", "$in", "$nin", *_BOUNDS, "$exists")
_EMPTY = Column()


def condition_of(where: Where, attributes: Attributes, strict: bool = True) -> Condition:
    """Unless `strict`, a name that the table lacks counts as one for which no row has a value."""
    if not isinstance(where, _MAPPINGS):
        raise TypeError(f"where must be a dict, such as {{'tenant': 7}}, but is {where!r}.")
    parts = []
    for name, test in where.items():
        if (column := attributes.columns.get(name)) is not None:
            parts += _tests_of(name, column, test)
        elif name in ("$and", "$or"):
            inner = [condition_of(each, attributes, strict) for each in _listed(name, test)]
            parts.append(AllOf(inner) if name == "$and" else AnyOf(inner))
        elif name == "$not":
            parts.append(Not(condition_of(test, attributes, strict)))
        elif str(name).startswith("$"):
            raise ValueError(
                f"where cannot have the operator {name!r} here. Combine tests with '$and', '$or' "
                "or '$not', and put others under a name, as in {'year': {'$gte': 2020}}."
            )
        elif strict:
            raise ValueError(
                f"where names the attribute {name!r}, but the index has "
                f"{sorted(attributes.columns) or 'none'}. Set it with set_attributes."
            )
        else:
            parts += _tests_of(name, _EMPTY, test)
    return all_of(parts)


def _tests_of(name: str, column: Column, test: Any) -> list[Condition]:
    if type(test) in (int, str) or not isinstance(test, _MAPPINGS):
        key = key_of(column, _checked(name, column, test))
        return [NOTHING if key is None else InColumn(column.struct, (key, key), column.has_lists)]
    if not test:
        raise ValueError(f"where has no test for {name!r}. Give a value, or one of {_OPERATORS}.")
    tests, bounds = [], {}
    for operator, operand in test.items():
        if operator in _BOUNDS:
            bounds[operator] = _checked(name, column, operand)
        else:
            tests.append(_test_of(name, column, operator, operand))
    if column.has_lists:  # each bound may be met by another tag
        tests += [_having(column, within(column, {each: bounds[each]})) for each in bounds]
    elif bounds:
        tests.append(_having(column, within(column, bounds)))
    return tests


def _test_of(name: str, column: Column, operator: str, operand: Any) -> Condition:
    if operator not in _OPERATORS:
        raise ValueError(
            f"where uses the unknown operator {operator!r} on {name!r}. Choose from {_OPERATORS}."
        )
    if operator == "$exists":
        if not isinstance(operand, bool):
            raise TypeError(f"'$exists' on {name!r} takes True or False, but got {operand!r}.")
        return _having_any(column) if operand else Not(_having_any(column))
    operands = _listed(operator, operand) if operator in ("$in", "$nin") else [operand]
    intervals = equal_to(column, [_checked(name, column, each) for each in operands])
    if operator in ("$eq", "$in"):
        return _having(column, intervals)
    if column.has_lists:
        return AllOf([_having_any(column), Not(_having(column, intervals))])
    return _having(column, complement(intervals))


def _having(column: Column, intervals: list[int]) -> Condition:
    return InColumn(column.struct, intervals, column.has_lists) if intervals else NOTHING


def _having_any(column: Column) -> Condition:
    return _having(column, [NO_TAGS, MOST])


def _listed(operator: str, operand: Any) -> list[Any]:
    if not isinstance(operand, (*LISTS, range)):
        raise TypeError(f"{operator!r} takes a list, but got {operand!r}.")
    return list(operand)


def _checked(name: str, column: Column, operand: Any) -> Any:
    form = form_of(operand)
    if form is None or operand != operand:
        raise TypeError(
            f"where tests {name!r} against {operand!r}, of type {type(operand).__name__}. Use a "
            "number, a string or a boolean; '$in' for a list; or '$exists' for a missing value."
        )
    if column.form != UNKNOWN and KINDS[form] != KINDS[column.form]:
        raise TypeError(
            f"The attribute {name!r} holds {KINDS[column.form]}s, but where tests it against "
            f"the {KINDS[form]} {operand!r}."
        )
    return operand
