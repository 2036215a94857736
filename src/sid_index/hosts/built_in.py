"""The built-in host adapters, registered like any plugin's."""

from sid_index.hooks import hookimpl
from sid_index.hosts.adapter import Adapter
from sid_index.hosts.faiss_host import adapter as faiss_adapter
from sid_index.hosts.faiss_host import shards
from sid_index.hosts.hnswlib_host import adapter as hnswlib_adapter


@hookimpl
def sid_index_hosts() -> dict[str, Adapter]:
    # The first that recognises a host reads it, and shards are FAISS indexes too.
    return {"faiss-shards": shards, "faiss": faiss_adapter, "hnswlib": hnswlib_adapter}
