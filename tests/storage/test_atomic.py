import os
import stat

import pytest

from sid_index.storage.atomic import replacing


@pytest.mark.skipif(not hasattr(os, "geteuid") or os.geteuid() != 0, reason="needs root")
def test_a_replaced_file_keeps_its_owner_and_mode_but_is_new(tmp_path):
    (path := tmp_path / "index").write_bytes(b"old")
    os.chown(path, 1234, 4321)
    path.chmod(0o440)
    os.utime(path, (1, 1))
    (link := tmp_path / "link").symlink_to(path)
    with replacing(link) as draft:
        assert stat.S_IMODE(draft.stat().st_mode) == 0o600
        draft.write_bytes(b"new")

    status = path.stat()
    assert (status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode)) == (1234, 4321, 0o440)
    assert path.read_bytes() == b"new" and status.st_mtime > 1 and link.is_symlink()


def test_a_new_file_gets_the_usual_mode(tmp_path):
    (tmp_path / "usual").touch()
    with replacing(tmp_path / "new"):
        pass
    assert (tmp_path / "new").stat().st_mode == (tmp_path / "usual").stat().st_mode
