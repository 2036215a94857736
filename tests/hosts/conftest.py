import pytest


@pytest.fixture(autouse=True)
def trial_process(request, monkeypatch):
    """Starting one for each of thousands of files would take minutes, so a test asks for it."""
    if "with_trial" not in request.fixturenames:
        monkeypatch.setattr("sid_index.hosts.faiss_host.files._try_in_another_process", id)


@pytest.fixture
def with_trial():
    """FAISS files are first read in a process of their own, as they are outside these tests."""
