"""URLs that need no server, and missing packages."""

import subprocess
import sys
from pathlib import Path

import pytest

import tfrecord_lite as tfr


def test_file_urls_are_paths(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "fsspec", None)
    folder = tmp_path / "my data"
    folder.mkdir()
    tfr.write((folder / "a").as_uri(), [b"1", b"2", b"3"], shards=2)
    for source in ("", "/a@2", "/a-*"):
        assert list(tfr.read_records(folder.as_uri() + source)) == [b"1", b"3", b"2"]
    assert tfr.count(f"file://{folder}") == 3


def test_a_file_url_does_not_hide_that_the_output_is_the_input(tmp_path, cli):
    tfr.write(tmp_path / "a", [b"1"])
    result = cli("repair", tmp_path / "a", "-o", (tmp_path / "a").as_uri(), status=2)
    assert "overwrite the input" in result.stderr


@pytest.mark.parametrize("name", ["C://data/a.tfrecord", "C:/data/a.tfrecord", r"C:\data\a"])
def test_a_windows_drive_is_not_a_url(name):
    with pytest.raises(FileNotFoundError, match=r"^no such file or folder: '[^']*'$"):
        tfr.count(name)


def test_a_url_that_pathlib_has_changed_is_explained():
    with pytest.raises(FileNotFoundError, match="give it as a str"):
        tfr.count(Path("s3://bucket/a.tfrecord"))


@pytest.mark.parametrize("use", [tfr.count, tfr.Writer])
def test_without_fsspec_the_error_names_every_package_needed(use, monkeypatch):
    monkeypatch.setitem(sys.modules, "fsspec", None)
    with pytest.raises(ImportError, match="pip install fsspec gcsfs"):
        use("gs://bucket/a.tfrecord")


@pytest.mark.extras
@pytest.mark.parametrize(
    ("url", "package"),
    [("s3://b/a", "s3fs"), ("gs://b/a", "gcsfs"), ("http://127.0.0.1/a", "aiohttp")],
)
def test_a_missing_backend_is_named(url, package):
    program = (
        f"import sys; sys.modules[{package!r}] = None\n"
        f"from tfrecord_lite.cli.main import main; sys.exit(main(['count', {url!r}]))"
    )
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.returncode == 2
    assert result.stderr.endswith(f"needs {package}: pip install {package}\n")


@pytest.mark.extras
def test_an_unknown_scheme_is_named():
    with pytest.raises(ValueError, match="does not know htps://") as caught:
        tfr.count("htps://me:hunter2@host/a?token=hunter2")
    assert "hunter2" not in str(caught.value)
