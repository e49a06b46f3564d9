from pathlib import Path

import pytest

from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.storage.atomic import write_atomically


def test_file_appears_only_when_complete(tmp_path):
    path = tmp_path / "new" / f"{'é' * 120}.png"
    with write_atomically(path) as temporary:
        temporary.write_text("complete")
        assert temporary.suffix == ".png"
        assert not path.exists()
    assert [file.read_text() for file in path.parent.iterdir()] == ["complete"]


def test_full_disk_preserves_old_file_and_error_names_it(tmp_path):
    def write_to_full_disk():
        with write_atomically(path) as temporary:
            temporary.write_text("ha")
            Path("/dev/full").write_text("lf")

    path = tmp_path / "result.json"
    path.write_text("old")
    with pytest.raises(KnotskyError, match=r"result\.json: No space left on device"):
        write_to_full_disk()
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
