"""The keys of saved attributes."""

from sid_index.attributes.column import Column, Entries
from sid_index.attributes.table import Attributes
from sid_index.hosts.adapter import require
from sid_index.storage.records import declare

declare(Attributes, columns="columns")
declare(Column, form="form", has_lists="has_lists", merged="merged", recent="recent")
declare(Entries, rows="rows", keys="keys", words="words")


def check_attributes(attributes: Attributes, row_count: int) -> None:
    require(attributes.is_valid(row_count), "its attributes are out of range or out of order")
