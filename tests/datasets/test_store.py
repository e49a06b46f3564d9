"""The location of the data directory, and searches in it."""

from platformdirs import user_data_path

from knotsky_hpc.datasets.store import find_by_name, get_data_root


def test_data_root_is_absolute_and_defaults_to_user_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KNOTSKY_DATA", "data")
    assert get_data_root() == tmp_path / "data"
    monkeypatch.delenv("KNOTSKY_DATA")
    assert get_data_root() == user_data_path("knotsky")


def test_search_follows_links_and_skips_hidden_directories(tmp_path):
    root = tmp_path / "root"
    for directory in ("root/a/b/x.clik", "root/.hidden/x.clik", "elsewhere/x.clik"):
        (tmp_path / directory).mkdir(parents=True)
    (root / "link").symlink_to(tmp_path / "elsewhere")
    (root / "a" / "up").symlink_to(root)
    (root / "loop").symlink_to(root / "loop")
    (root / "x.clik").touch()
    assert list(find_by_name("x.clik", root)) == [root / "link/x.clik", root / "a/b/x.clik"]
    assert list(find_by_name("x.clik", root / "a/b/x.clik")) == [root / "a/b/x.clik"]
