import gzip
import json
import os
import random
import shutil
import warnings

import pytest

import tfrecord_lite as tfr
from tests.datasets.numbered import records_of, write_numbered
from tests.frames import flipped, framed, header, starts_of, until_error
from tfrecord_lite.storage.files import LocalFile

PAYLOADS = [b"one", b"", b"three", b"4" * 300, b"five"]
INDEX = "0 19\n19 16\n35 21\n56 316\n372 20\n"


class MeteredFile(LocalFile):
    bytes_read = 0

    def read_ranges(self, starts, ends):
        self.bytes_read += sum(ends) - sum(starts)
        return super().read_ranges(starts, ends)


def write_index(path, payloads):
    starts = starts_of(payloads)
    index = path.with_name(path.name + ".idx")
    index.write_text("".join(f"{starts[at]} {len(p) + 16}\n" for at, p in enumerate(payloads)))
    # Clocks are coarse, and only an index that is newer than its file is trusted.
    later = path.stat().st_ctime + 5
    os.utime(index, (later, later))


@pytest.mark.parametrize("seed", range(4))
def test_records_of_any_mix_of_sizes_are_found(tmp_path, seed):
    noise = random.Random(seed)
    lengths = noise.choices([0, 1, 90, 4068, 4080, 17_000, 300_000], [9, 9, 9, 3, 3, 2, 0.1], k=400)
    # A payload may itself look like frames.
    payloads = [(framed([b"inner"]) * (length // 21 + 1))[:length] for length in lengths]
    (tmp_path / "a").write_bytes(framed(payloads))
    assert records_of(tfr.Dataset(tmp_path)) == payloads


def test_large_payloads_are_not_read_to_find_them(tmp_path):
    (tmp_path / "a").write_bytes(framed([bytes(100_000)] * 30))
    file = MeteredFile(str(tmp_path / "a"))
    assert len(tfr.Dataset(file)) == 30
    assert file.bytes_read < 10_000


def test_truncation_or_a_bad_header_gives_the_same_error_as_streaming(tmp_path):
    data, starts = framed(PAYLOADS), starts_of(PAYLOADS)
    cuts = [data[:size] for size in range(len(data)) if size not in starts]
    flips = [flipped(data, (start + byte) * 8) for start in starts[:-1] for byte in range(12)]
    for bad in [*cuts, *flips, data + bytes(40), data + header(2**63)]:
        (tmp_path / "a").write_bytes(bad)
        _, expected = until_error(tfr.read_records(tmp_path))
        with pytest.raises(type(expected)) as caught:
            tfr.Dataset(tmp_path)
        assert str(caught.value) == str(expected)


def test_index_writes_dalis_format(tmp_path, cli):
    (tmp_path / "a").write_bytes(framed(PAYLOADS))
    (tmp_path / "empty").touch()
    assert f"{tmp_path / 'a.idx'}: 5 records" in cli("index", tmp_path).stdout
    assert (tmp_path / "a.idx").read_bytes() == INDEX.encode()
    again = json.loads(cli("index", "--json", *sorted(tmp_path.iterdir())).stdout)
    assert [entry["records"] for entry in again["indexes"]] == [5, 0]
    assert sorted(os.listdir(tmp_path)) == ["a", "a.idx", "empty", "empty.idx"]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert records_of(tfr.Dataset(tmp_path)) == PAYLOADS


def test_index_writes_every_line_of_a_long_file(tmp_path, cli):
    (tmp_path / "a").write_bytes(framed([b"x"]) * 70_000)
    cli("index", tmp_path)
    assert (tmp_path / "a.idx").read_text().splitlines() == [f"{17 * n} 17" for n in range(70_000)]


@pytest.mark.parametrize(
    ("files", "status", "words"),
    [
        ({"a": framed(PAYLOADS)[:-1]}, 1, "record 4 at byte 372"),
        ({"a": gzip.compress(framed(PAYLOADS))}, 2, "needs an uncompressed file"),
        ({"a": framed(PAYLOADS), "a.idx": framed(PAYLOADS)}, 2, "would overwrite"),
    ],
)
def test_index_refuses_and_writes_nothing(tmp_path, cli, files, status, words):
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    assert words in cli("index", tmp_path, status=status).stderr
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == files


@pytest.mark.parametrize(
    "text",
    [
        "",
        INDEX[:-7],
        INDEX + "392 16\n",
        "0 16\n16 19\n35 21\n56 316\n372 20\n",
        "0 35\n35 21\n56 316\n372 20\n",
        "0 392 1\n",
        "0 99999999999999999999999\n",
        "\xff\0",
    ],
)
def test_an_index_that_does_not_match_warns_and_is_not_changed(tmp_path, text):
    (tmp_path / "a").write_bytes(framed(PAYLOADS))
    (tmp_path / "a.idx").write_text(text, "latin-1")
    with pytest.warns(UserWarning, match=r"a\.idx does not match"):
        assert records_of(tfr.Dataset(tmp_path)) == PAYLOADS
    assert (tmp_path / "a.idx").read_text("latin-1") == text


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("text", [INDEX.replace("\n", "\r\n"), "\ufeff" + INDEX, INDEX.strip()])
def test_an_index_matches_however_its_text_was_saved(tmp_path, text):
    (tmp_path / "a").write_bytes(framed(PAYLOADS))
    (tmp_path / "a.idx").write_bytes(text.encode())
    assert records_of(tfr.Dataset(tmp_path)) == PAYLOADS


@pytest.fixture
def large(tmp_path):
    payloads = [bytes([n % 256]) * (4000 + n) for n in range(1000)]
    (tmp_path / "a").write_bytes(framed(payloads))
    return tmp_path / "a", payloads, [*payloads[:5], payloads[6], payloads[5], *payloads[7:]]


def test_an_index_that_matches_saves_reading_the_file(large):
    path, payloads, _ = large
    write_index(path, payloads)
    file = MeteredFile(str(path))
    dataset = tfr.Dataset(file)
    assert file.bytes_read < 2000
    assert records_of(dataset) == payloads


def test_a_file_changed_after_its_index_is_checked_in_full(large):
    path, payloads, swapped = large
    write_index(path, payloads)
    os.utime(f"{path}.idx")
    path.write_bytes(framed(swapped))
    with pytest.warns(UserWarning, match="does not match"):
        assert records_of(tfr.Dataset(path)) == swapped


def test_a_newer_index_of_another_order_is_noticed(large):
    path, payloads, _ = large
    write_index(path, payloads[::-1])
    with pytest.warns(UserWarning, match="does not match"):
        assert records_of(tfr.Dataset(path)) == payloads


def test_a_wrong_line_that_sampling_misses_is_an_error_on_reading(large):
    path, _, swapped = large
    write_index(path, swapped)
    with pytest.raises(tfr.CorruptRecordError, match=r"has 4,005 bytes, but.*delete .*a\.idx"):
        tfr.Dataset(path).record(5)


def test_dalis_index_does_not_hide_that_a_file_is_an_lfs_pointer(corpus, tmp_path):
    shutil.copy(corpus / "dali-coco/small_coco.tfrecord", tmp_path / "a")
    shutil.copy(corpus / "dali-coco/small_coco_index.idx", tmp_path / "a.idx")
    with pytest.raises(tfr.NotTFRecordError, match="LFS"):
        tfr.Dataset(tmp_path)
    (tmp_path / "a").write_bytes(framed(PAYLOADS))
    with pytest.warns(UserWarning, match="does not match"):
        assert records_of(tfr.Dataset(tmp_path)) == PAYLOADS


def test_compressed_files_need_a_cache_or_a_copy(tmp_path):
    write_numbered(tmp_path, [3], "gzip")
    with pytest.raises(ValueError, match=r"cache_dir=.*tfrecord-lite copy"):
        tfr.Dataset(tmp_path)


@pytest.mark.parametrize("compression", ["gzip", "zlib"])
@pytest.mark.parametrize("cache", ["cache/deep", "."])
def test_compressed_files_are_inflated_once(tmp_path, compression, cache):
    everything = write_numbered(tmp_path, [30, 0, 5], compression)
    states = []
    for _ in range(2):
        assert records_of(tfr.Dataset(tmp_path, cache_dir=tmp_path / cache)) == everything
        states.append({path: path.stat().st_ino for path in tmp_path.rglob("*.inflated")})
    assert states[0] == states[1]
    assert len(states[0]) == 3


def test_the_cache_follows_its_source_and_replaces_a_damaged_copy(tmp_path):
    path, cache = tmp_path / "a.gz", tmp_path / "cache"
    for payload in (b"old", b"new"):
        path.write_bytes(gzip.compress(framed([payload]), 0))
        os.utime(path, (1, 1))
        assert records_of(tfr.Dataset(path, cache_dir=cache)) == [payload]
    for copy in cache.iterdir():
        os.truncate(copy, 15)
    assert records_of(tfr.Dataset(path, cache_dir=cache)) == [b"new"]


@pytest.mark.parametrize(
    "data", [gzip.compress(framed(PAYLOADS))[:-4], gzip.compress(framed(PAYLOADS)[:-4])]
)
def test_a_truncated_compressed_file_is_never_cached(tmp_path, data):
    (tmp_path / "a.gz").write_bytes(data)
    with pytest.raises(tfr.TruncatedRecordError) as caught:
        tfr.Dataset(tmp_path / "a.gz", cache_dir=tmp_path / "cache")
    assert caught.value.path == str(tmp_path / "a.gz")
    assert os.listdir(tmp_path / "cache") == []


@pytest.mark.parametrize("before_chunk_end", range(14))
def test_a_header_may_span_two_inflated_chunks(tmp_path, before_chunk_end):
    payloads = [bytes((1 << 20) - 16 - before_chunk_end), b"small", bytes(3 << 20), b""]
    (tmp_path / "a.gz").write_bytes(gzip.compress(framed(payloads), 1))
    assert records_of(tfr.Dataset(tmp_path / "a.gz", cache_dir=tmp_path / "cache")) == payloads
