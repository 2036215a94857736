"""From the table of contents of an earlier format version to the present one's."""

from typing import Any


def migrated(document: Any, version: int) -> Any:
    if version == 1:
        document["state"].pop("health", None)
    return document
