"""The server of the manual, started with two workers and queried on loopback."""

import re
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx
import pytest
from index.scenes import IDS, QUERIES, ROWS, built, costs_of
from prometheus_client.parser import text_string_to_metric_families

PAGE = (Path(__file__).parents[1] / "docs" / "service.md").read_text("utf-8")

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="passes a socket to the server")


@pytest.fixture
def served(tmp_path):
    (tmp_path / "server.py").write_text(re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1])
    index = built()
    index.set_attributes(IDS, odd=IDS % 2 == 1)
    index.save(tmp_path / "my.sid")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        options = ["--no-access-log", "--workers", "2", "--fd", str(listener.fileno())]
        server = subprocess.Popen(
            [sys.executable, "-m", "uvicorn", "server:app", *options],
            cwd=tmp_path,
            pass_fds=[listener.fileno()],
        )
        address = "http://{}:{}".format(*listener.getsockname())
    headers = {"Connection": "close"}  # so that any worker may get the next request
    try:
        with httpx.Client(
            base_url=address, headers=headers, timeout=300, trust_env=False
        ) as client:
            yield client, index, tmp_path / "my.sid"
    finally:
        server.terminate()
        server.wait()


def until(holds):
    for _ in range(3000):
        if holds():
            return
        time.sleep(0.05)
    raise AssertionError("It never came to hold.")


def test_the_example_searches_reports_and_reloads(served):
    client, index, path = served

    def search(vector, **more):
        return client.post("/search", json={"vector": vector.tolist(), "k": 1, **more})

    workers = {}

    def scraped():
        families = text_string_to_metric_families(client.get("/metrics").text)
        for sample in (sample for family in families for sample in family.samples):
            workers.setdefault(sample.labels["worker"], {})[sample.name] = sample.value
        return list(workers.values()) if len(workers) == 2 else [{}]

    nearest = IDS[costs_of(QUERIES[:40], ROWS).argmin(axis=1)]
    assert sum(search(q).json()["ids"] == [i] for q, i in zip(QUERIES, nearest, strict=False)) >= 36
    assert search(QUERIES[0], where={"odd": True}).json()["ids"][0] % 2 == 1
    assert "dimension" in search(QUERIES[0, :5]).json()["detail"]
    until(lambda: all("sid_index_recall" in each for each in scraped()))
    alerted_on = set(re.findall(r"sid_index_\w+(?=\[)", PAGE))
    assert len(alerted_on) == 4
    assert all(alerted_on <= each.keys() for each in scraped())

    index.add_with_ids(QUERIES[:1], [10**6])
    index.save(path)
    until(lambda: all(each["sid_index_rows"] == len(ROWS) + 1 for each in scraped()))
    assert search(QUERIES[0]).json() == {"ids": [10**6], "distances": [0]}

    path.with_name("bad").write_bytes(b"not an index")
    path.with_name("bad").replace(path)
    time.sleep(1.2)
    assert search(QUERIES[0]).json()["ids"] == [10**6]
