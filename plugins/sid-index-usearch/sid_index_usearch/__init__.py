"""USearch as a host for sid-index."""

from typing import Any

import sid_index


@sid_index.hookimpl
def sid_index_hosts() -> dict[str, Any]:
    from sid_index_usearch import adapter  # only when a host is needed: it loads USearch

    return {"usearch": adapter}
