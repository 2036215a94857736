"""The `--where` option."""

import json
import re
from collections.abc import Sequence
from typing import Any

from typer import BadParameter

_OPERATORS = {
    "=": "$eq",
    "==": "$eq",
    "!=": "$ne",
    ">": "$gt",
    ">=": "$gte",
    "<": "$lt",
    "<=": "$lte",
}
_COMPARISON = re.compile(r"([^=!<>]+)(==|!=|<=|>=|=|<|>)([^=<>]+|\s*\".*\")")


def where_of(texts: Sequence[str] | None) -> dict[str, Any] | None:
    """Each text is the JSON of a filter, or one comparison. A row must pass them all."""
    return {"$and": [_filter(text.strip()) for text in texts]} if texts else None


def _filter(text: str) -> Any:
    try:
        if text.startswith("{"):
            return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise _refusal(f"{text} is not JSON ({error})") from None
    if (comparison := _COMPARISON.fullmatch(text)) is None:
        raise _refusal(f"{text!r} is not one comparison")
    name, sign, value = map(str.strip, comparison.groups())
    return {name: {_OPERATORS[sign]: _value(value)}}


def _value(text: str) -> Any:
    """A number, a boolean, or text, which needs quotes only if it looks like one of those."""
    if len(text) > 1 and text[0] == text[-1] == "'":
        return text[1:-1]
    try:
        return json.loads(text.lower() if text.lower() in ("true", "false") else text)
    except (ValueError, RecursionError):
        return text


def _refusal(problem: str) -> BadParameter:
    return BadParameter(
        f"""{problem}. Write 'year>=2020' or '{{"year": {{"$gte": 2020}}}}', with the single """
        "quotes, and repeat --where for each further test.",
        param_hint="--where",
    )
