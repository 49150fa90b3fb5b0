import gzip
import socket
import traceback
from itertools import islice

import pytest

import tfrecord_lite as tfr
from tests.frames import flipped, framed
from tests.storage.remote.servers import DATA, FRAME, RECORDS, noise

pytestmark = pytest.mark.extras

FOR_EVER = 10**6
SERVERS = {
    "ranges": {},
    "ranges in chunks": {"ending": "chunks"},
    "ranges ended by closing": {"ending": "closing"},
    "no ranges": {"has_ranges": False},
    "short body that says so": {"has_ranges": False, "admits_to_drop": True},
    "no length": {"has_ranges": False, "ending": "chunks"},
    "length by HEAD alone": {"has_ranges": False, "ending": "closing", "head_gives_length": True},
}


@pytest.fixture(params=SERVERS)
def server(request, web):
    vars(web).update(SERVERS[request.param])
    web.files["a"] = DATA
    return web


@pytest.mark.parametrize("position", [0, 50 * FRAME, 50 * FRAME + 30])
def test_a_transfer_that_keeps_dropping_is_an_error_under_every_policy(server, position):
    server.drop_at, server.drops = position, FOR_EVER
    delivered = []
    with pytest.raises(OSError, match=f"cannot read {server.url}/a"):
        for record in tfr.read_records(f"{server.url}/a", on_corrupt="skip"):
            delivered.append(record)
    assert delivered == RECORDS[: len(delivered)]
    with pytest.raises(OSError, match="cannot read"):
        tfr.verify(f"{server.url}/a")


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_dropped_transfer_is_taken_up_again(server, pack):
    server.files["a"] = pack(DATA)
    records = tfr.read_records(f"{server.url}/a")
    server.drop_at, server.drops = 7 * FRAME, 2
    assert list(records) == RECORDS
    assert server.drops == 0


def test_an_end_that_only_closing_marks_is_confirmed_and_still_doubted(web):
    web.has_ranges, web.ending, web.files["a"] = False, "closing", DATA
    records = tfr.read_records(f"{web.url}/a")
    web.drop_at, web.drops = 50 * FRAME, 1
    with pytest.warns(UserWarning, match="nothing proves that it is complete"):
        assert list(records) == RECORDS


def test_a_busy_server_is_asked_again(web):
    web.files["a"] = DATA
    web.status_for = lambda request: 503 if len(web.requests) % 3 else None
    assert list(tfr.read_records(f"{web.url}/a")) == RECORDS


def test_a_backend_that_gives_short_ranges_ends_nothing_early(memory, monkeypatch):
    from fsspec.implementations.memory import MemoryFileSystem

    memory.put({"a": DATA})
    monkeypatch.setattr(
        MemoryFileSystem, "cat_file", lambda _, path, start, end: DATA[: 50 * FRAME][start:end]
    )
    for read in (tfr.count, tfr.Dataset):
        with pytest.raises(OSError, match="stopping at byte 5,000 of 20,000"):
            read(f"{memory.url}/a")


@pytest.mark.parametrize("megabytes", [2, 3])
def test_a_file_that_is_replaced_meanwhile_is_not_mixed_with_its_successor(readable, megabytes):
    old = noise(2)
    readable.put({"a": framed(old)})
    records = tfr.read_records(f"{readable.url}/a")
    delivered = [next(records)]
    readable.put({"a": framed(noise(megabytes, seed=1))})
    with pytest.raises(OSError, match="changed after it was opened"):
        for record in records:
            delivered.append(record)
    assert delivered == old[: len(delivered)]


def test_sequential_reading_makes_few_large_requests(web, s3, bucket):
    records = noise(24)
    web.files["a"] = framed(records)
    bucket.put(web.files)
    for server, url, most in ((web, web.url, 4), (s3, s3.url, 7)):
        server.requests.clear()
        assert list(tfr.read_records(f"{url}/a")) == records
        assert len(server.requests) <= most


def test_the_first_record_needs_only_a_small_request(web):
    web.files["a"] = framed(noise(4))
    next(tfr.read_records(f"{web.url}/a"))
    assert [call.headers["Range"] for call in web.requests] == ["bytes=0-0", "bytes=0-1048575"]


def test_more_streams_than_a_session_has_connections(web):
    web.has_ranges, web.files["a"] = False, framed(noise(8))
    streams = [tfr.read_records(f"{web.url}/a") for _ in range(105)]
    assert len({record for stream in streams for record in islice(stream, 1)}) == 1


def test_damage_is_placed_as_in_a_local_file_and_named_without_secrets(web):
    web.files["a"] = flipped(DATA, 8 * (3 * FRAME + 20))
    (error,) = tfr.verify(web.url.replace("//", "//me:hunter2@") + "/a?token=hunter2").errors
    assert (error.path, error.index, error.offset) == (f"{web.url}/a", 3, 3 * FRAME)
    assert web.requests[-1].headers["Authorization"] == "Basic bWU6aHVudGVyMg=="


@pytest.mark.parametrize(
    ("status", "kind", "words"),
    [
        (403, PermissionError, "403 Forbidden"),
        (404, FileNotFoundError, "/a"),
        (500, OSError, "500"),
    ],
)
def test_refusals_are_clear_and_keep_secrets(web, status, kind, words):
    web.status_for = lambda request: status
    url = web.url.replace("//", "//me:hunter2@") + "/a?token=hunter2"
    with pytest.raises(OSError, match=words) as caught:
        tfr.count(url)
    assert type(caught.value) is kind
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_a_refused_connection_is_not_a_missing_file(cli):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}/a"
        message = cli("count", f"{url}?token=hunter2", status=2).stderr
    assert message.startswith(f"error: cannot reach {url}: Cannot connect")
    assert "hunter2" not in message


def test_s3_refusing_is_a_permission_error(s3, bucket):
    bucket.put({"a": DATA})
    s3.refuses = lambda request: request.method == "GET"
    with pytest.raises(PermissionError, match=f"cannot read {s3.url}/a: Access Denied. Check"):
        tfr.count(f"{s3.url}/a")


@pytest.mark.parametrize("login", ["me:hunter2", "me:hunter2/hunter2"])
def test_keys_that_were_put_in_a_bucket_url_stay_out_of_the_error(s3, login):
    with pytest.raises(OSError, match=f"cannot reach {s3.url}/a") as caught:
        tfr.count(s3.url.replace("//", f"//{login}@") + "/a")
    assert "hunter2" not in str(caught.value)
