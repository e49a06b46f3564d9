"""`knotsky data`, against a loopback server. The catalogue is replaced, so that it contains no real URL."""

import errno
import hashlib
import io
import shutil
import tarfile
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from astropy.io import fits
from typer.testing import CliRunner

from knotsky_hpc.cli.data import app
from knotsky_hpc.datasets import catalogue
from knotsky_hpc.datasets.download import fetch_missing
from knotsky_hpc.datasets.entries import ClikDataSet, MapEntry
from knotsky_hpc.datasets.lookup import load_data_set, locate_file
from knotsky_hpc.datasets.readers.clik import files as clik_files
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.sky.fits import write_map

PROBABILITY_FILE = "clik/lkl_0/probEE"


class FileRequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        if self.path == "/hang-up":
            return
        if self.path not in self.server.files:
            self.send_error(404)
            return
        body = self.server.files[self.path]
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if self.path == "/dropped" else body)

    def log_message(self, *args):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), FileRequestHandler) as server:
        server.files, server.requests, server.url = {}, [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("KNOTSKY_DATA", str(tmp_path / "data"))
    return tmp_path / "data"


def create_archive(source, name="baseline/plc"):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w:gz") as tar:
        tar.add(source, name)
    return stream.getvalue()


@pytest.fixture
def source(tmp_path, server, root, monkeypatch):
    """Two small data sets in one archive, whose first URL returns 404."""
    source, data_sets = tmp_path / "source", {}
    for seed, name in enumerate(["one", "two"]):
        directory = source / f"{name}.clik"
        (directory / PROBABILITY_FILE).parent.mkdir(parents=True)
        (directory / "clik/lkl_0/_mdb").write_text("lmin int 2\nlmax int 3\nnstepsEE int 9000\nstepEE float 0.1\n")
        fits.writeto(directory / PROBABILITY_FILE, np.random.default_rng(seed).normal(size=18000))
        files = {
            file: clik_files.compute_digest(clik_files.read_clik_file(directory / file))
            for file in ("clik/lkl_0/_mdb", PROBABILITY_FILE)
        }
        urls = (f"{server.url}/dead", f"{server.url}/archive")
        data_sets[name] = ClikDataSet(
            directory_name=directory.name,
            reader=catalogue.CATALOGUE["planck2018.lowl_EE"].reader,
            ranges={"ee": (2, 3)},
            checksums=files,
            archive_urls=urls,
        )
    monkeypatch.setattr(catalogue, "CATALOGUE", data_sets)
    monkeypatch.setattr(catalogue, "DEFAULT_DOWNLOADS", tuple(data_sets))
    server.files["/archive"] = create_archive(source)
    return source


def run_data_command(*args):
    return CliRunner().invoke(app, args, catch_exceptions=False)


def list_names(directory):
    return sorted(path.name for path in directory.iterdir())


def test_missing_data_are_fetched_once_from_first_working_url(source, server, root):
    assert run_data_command("list").output.count(" missing\n") == 2
    assert run_data_command("verify").exit_code == 1
    assert run_data_command("fetch").output.count("fetched to") == 2
    assert list_names(root) == ["one.clik", "two.clik"]
    assert run_data_command("verify").exit_code == 0
    assert run_data_command("list").output.splitlines()[2].split() == ["one", "EE", "2-3", "one.clik"]
    assert run_data_command("fetch").output.count("already present") == 2
    assert server.requests == ["/dead", "/archive"]


def test_one_data_set_can_come_from_a_mirror(source, server, root):
    server.files["/mirror"] = server.files["/archive"]
    run_data_command("fetch", "two", "--url", f"{server.url}/mirror")
    assert (list_names(root), server.requests) == (["two.clik"], ["/mirror"])
    assert run_data_command("verify", "two").exit_code == 0


def test_a_damaged_copy_is_reported_replaced_and_kept(source, root):
    run_data_command("fetch")
    for index in (1, 2):
        (root / "one.clik" / PROBABILITY_FILE).write_text(f"user data {index}")
        result = run_data_command("verify")
        assert result.exit_code == 1
        assert "probEE cannot be read" in result.output
        assert "two: intact" in result.output
        assert f"kept as {root}/one.clik.damaged-{index}" in run_data_command("fetch").output
        assert run_data_command("verify").exit_code == 0
    assert (root / "one.clik.damaged-1" / PROBABILITY_FILE).read_text() == "user data 1"


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("/dead", "404"),
        ("/hang-up", "closed connection"),
        ("/dropped", "IncompleteRead"),
        ("/page", "not a complete tar archive"),
        ("/truncated", "not a complete tar archive"),
        ("/escaping", "unsafe"),
        ("/partial", "holds no two.clik"),
        ("/altered", "two.clik is damaged"),
    ],
)
def test_failed_fetch_reports_cause_and_changes_nothing(source, server, root, path, cause):
    archive = server.files["/archive"]
    server.files |= {"/dropped": archive, "/page": b"<html>", "/truncated": archive[: len(archive) // 2]}
    server.files |= {
        "/escaping": create_archive(source, "../../out"),
        "/partial": create_archive(source / "one.clik", "one.clik"),
    }
    fits.writeto(source / "two.clik" / PROBABILITY_FILE, np.zeros(18000), overwrite=True)
    server.files["/altered"] = create_archive(source)
    (root / "one.clik").mkdir(parents=True)
    (root / "one.clik" / "user_file").touch()
    with pytest.raises(KnotskyError, match=f"(?s){path}: .*{cause}.*unpack it under"):
        run_data_command("fetch", "--url", server.url + path)
    assert (list_names(root), list_names(root / "one.clik")) == (["one.clik"], ["user_file"])


def test_an_interrupted_fetch_leaves_nothing(source, root):
    def raise_interrupt(completed, total):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fetch_missing(["one"], raise_interrupt)
    assert list_names(root) == []


def test_progress_runs_up_to_the_size_of_the_archive(source, server):
    reports, size = [], len(server.files["/archive"])
    fetch_missing(["one"], lambda *report: reports.append(report))
    assert reports == sorted(reports)
    assert reports[0] < reports[-1] == (size, size)


def test_a_terminal_gets_a_progress_bar(source, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    assert "Fetching" in run_data_command("fetch").output


def test_full_disk_is_reported_as_write_error(source, root, monkeypatch):
    def raise_disk_full(*args):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(shutil, "copytree", raise_disk_full)
    with pytest.raises(KnotskyError, match=r"cannot write data under .* No space left"):
        run_data_command("fetch")
    assert list_names(root) == []


@pytest.mark.parametrize("command", ["fetch", "verify"])
def test_unknown_name_is_rejected_before_any_request(source, server, command):
    with pytest.raises(KnotskyError, match='Did you mean "two"'):
        run_data_command(command, "one", "twoo")
    assert server.requests == []


@pytest.mark.full
def test_planck_directories_keep_their_checksums_after_fetch(data_root, server, tmp_path, monkeypatch):
    assert run_data_command("verify").exit_code == 0
    expected = [load_data_set(name).checksum for name in catalogue.DEFAULT_DOWNLOADS]
    with tarfile.open(tmp_path / "planck.tar", "w") as tar:
        for name in catalogue.DEFAULT_DOWNLOADS:
            directory = load_data_set(name).path
            tar.add(directory, f"baseline/plc_3.0/{directory.name}")
    server.files["/planck"] = (tmp_path / "planck.tar").read_bytes()
    local = {
        name: replace(catalogue.CATALOGUE[name], archive_urls=(f"{server.url}/planck",))
        for name in catalogue.DEFAULT_DOWNLOADS
    }
    monkeypatch.setattr(catalogue, "CATALOGUE", local)
    monkeypatch.setenv("KNOTSKY_DATA", str(tmp_path / "data"))
    assert run_data_command("fetch").output.count("fetched to") == 5
    assert [load_data_set(name).checksum for name in catalogue.DEFAULT_DOWNLOADS] == expected


@pytest.mark.parametrize("has_checksum", [True, False])
def test_map_is_fetched_only_by_name_and_only_if_complete(source, server, root, tmp_path, monkeypatch, has_checksum):
    write_map(tmp_path / "sky.fits", np.ones(192, np.float32), 5.0, {})
    content = (tmp_path / "sky.fits").read_bytes()
    entry = MapEntry(
        file_name="sky.fits",
        url_prefix=f"{server.url}/",
        sha256=hashlib.sha256(content).hexdigest() if has_checksum else None,
    )
    monkeypatch.setitem(catalogue.CATALOGUE, "sky", entry)
    server.files["/sky.fits"] = content[:6000]
    run_data_command("fetch")
    with pytest.raises(KnotskyError, match="wrong checksum" if has_checksum else "not a HEALPix map"):
        run_data_command("fetch", "sky")
    assert list_names(root) == ["one.clik", "two.clik"]
    server.files["/sky.fits"] = content
    run_data_command("fetch", "sky")
    assert locate_file("sky").read_bytes() == content
    assert run_data_command("verify", "sky").exit_code == 0


@pytest.mark.full
@pytest.mark.parametrize(
    "name",
    [
        "vsa2004.TT",
        "planck_pr4.lensing_alone",
        "planck2015.lite_TT",
        "act_dr6.TTTEEE",
        "act_dr6.lensing",
        "planck_sroll2.lowl_EE",
        "spt3g_d1.TTTEEE",
        "spt3g_d1.lensing",
    ],
)
def test_a_data_set_with_no_archive_is_fetched_file_by_file(data_root, server, tmp_path, monkeypatch, name):
    expected = load_data_set(name)
    base_directory = expected.path.parent
    server.files |= {
        f"/home/{file.relative_to(base_directory)}": file.read_bytes()
        for file in base_directory.rglob("*")
        if file.is_file()
    }
    monkeypatch.setenv("KNOTSKY_DATA", str(root := tmp_path / "fetched"))
    with pytest.raises(KnotskyError, match=f"(?s)could not fetch {name}.*404"):
        run_data_command("fetch", name, "--url", f"{server.url}/elsewhere")
    assert list_names(root) == []
    assert "fetched to" in run_data_command("fetch", name, "--url", f"{server.url}/home").output
    assert load_data_set(name).checksum == expected.checksum

    last_request = server.requests[-1]
    server.files[last_request] = server.files[last_request][:100]
    monkeypatch.setenv("KNOTSKY_DATA", str(root := tmp_path / "again"))
    with pytest.raises(KnotskyError, match=f"could not fetch {name}"):
        run_data_command("fetch", name, "--url", f"{server.url}/home")
    assert list_names(root) == []


@pytest.mark.full
def test_subdirectory_is_fetched_from_its_own_url(data_root, server, tmp_path, monkeypatch):
    expected = load_data_set("act_dr6.lensing")
    for file in expected.files:
        prefix = "main" if file == expected.path else "other"
        server.files[f"/{prefix}/{file.relative_to(expected.path.parent)}"] = file.read_bytes()
    urls = {"url": f"{server.url}/main", "subdirectory_urls": {"v1.2": f"{server.url}/other"}}
    monkeypatch.setitem(catalogue.CATALOGUE, "act_dr6.lensing", replace(catalogue.CATALOGUE["act_dr6.lensing"], **urls))
    monkeypatch.setenv("KNOTSKY_DATA", str(tmp_path))
    assert "fetched to" in run_data_command("fetch", "act_dr6.lensing").output
    assert run_data_command("verify", "act_planck.lensing", "act_planck_spt.lensing").exit_code == 0


@pytest.mark.full
def test_combination_stands_for_its_data_sets(data_root):
    assert "ACT act_dr6.TTTEEE, planck_sroll2.lowl_EE" in " ".join(run_data_command("list").output.split())
    lines = run_data_command("verify", "ACT", "act_dr6.TTTEEE").output.splitlines()
    assert [line.partition(", in")[0] for line in lines] == ["act_dr6.TTTEEE: intact", "planck_sroll2.lowl_EE: intact"]
