import gzip
import socket
import traceback
from email.utils import formatdate
from itertools import islice
from types import SimpleNamespace

import pytest

import tfrecord_lite as tfr
from tests.frames import flipped, framed
from tests.storage.remote.servers import DATA, FRAME, RECORDS, large_records
from tfrecord_lite.storage.remote import retries

pytestmark = pytest.mark.extras

FOREVER = 10**6
SERVERS = {
    "ranges": {},
    "ranges in chunks": {"ending": "chunks"},
    "ranges ended by closing": {"ending": "closing"},
    "no ranges": {"has_ranges": False},
    "short body with a matching length": {"has_ranges": False, "length_matches_drop": True},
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
    server.drop_at, server.drops = position, FOREVER
    delivered = []
    with pytest.raises(OSError, match=f"cannot read {server.url}/a"):
        for record in tfr.read_records(f"{server.url}/a", on_corrupt="skip"):
            delivered.append(record)
    assert delivered == RECORDS[: len(delivered)]
    with pytest.raises(OSError, match="cannot read"):
        tfr.verify(f"{server.url}/a")


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_dropped_transfer_is_resumed(server, pack):
    server.files["a"] = pack(DATA)
    records = tfr.read_records(f"{server.url}/a")
    server.drop_at, server.drops = 7 * FRAME, 2
    assert list(records) == RECORDS
    assert server.drops == 0


def test_a_body_without_a_length_is_refused(web):
    web.has_ranges, web.ending, web.files["a"] = False, "closing", DATA
    with pytest.raises(OSError, match=r"gives no length.*Download the file"):
        next(iter(tfr.read_records(f"{web.url}/a", on_corrupt="skip")))


def test_a_busy_server_is_retried(web):
    web.files["a"] = DATA
    web.status_for = lambda request: 503 if len(web.requests) % 3 else None
    assert list(tfr.read_records(f"{web.url}/a")) == RECORDS


@pytest.fixture
def waits(monkeypatch):
    """The seconds that retries would have slept."""
    seconds = []
    monkeypatch.setattr(retries, "time", SimpleNamespace(sleep=seconds.append, time=lambda: 1000))
    return seconds


@pytest.mark.parametrize(
    ("header", "seconds"), [("7", 7), (formatdate(1030, usegmt=True), 30), ("soon", 0)]
)
@pytest.mark.parametrize("source", ["d/a", "d/*"])
def test_retry_after_is_obeyed(web, waits, header, seconds, source):
    web.files["d/a"], web.error_headers = DATA, {"Retry-After": header}
    web.status_for = lambda request: 429 if len(web.requests) % 2 else None
    assert tfr.Dataset(f"{web.url}/{source}").record(9) == RECORDS[9]
    assert set(waits) == {seconds}


@pytest.mark.parametrize("call", ["/resolve/", "/paths-info/"])
@pytest.mark.parametrize(
    ("status", "header", "seconds"),
    [
        (429, '"resolvers";r=0;t=300', 301),
        (429, '"day";r=9;t=8000, "api"; t=4; r=0', 5),
        (503, '"api";r=9;t=300', 0),
    ],
)
def test_the_hubs_rate_limit_is_waited_for(hub, waits, call, status, header, seconds):
    hub.put({"d/a": DATA})
    refusal = status, b"", {"RateLimit": header}
    hub.intercept = lambda request: refusal if call in request.path and not waits else None
    assert tfr.count(f"{hub.url}/d/a") == len(RECORDS)
    assert waits == [seconds]


def test_a_very_long_retry_after_is_reported_at_once(web, waits):
    web.status_for, web.error_headers = lambda request: 503, {"Retry-After": "3600"}
    with pytest.raises(OSError, match=r"503.*again in 3,600 seconds"):
        tfr.count(f"{web.url}/a")
    assert waits == []


@pytest.mark.parametrize("ending", ["length", "chunks", "closing"])
def test_a_server_that_cuts_every_response_is_read_while_it_makes_progress(web, ending):
    web.files["a"], web.ending, web.max_body_bytes = DATA, ending, 333
    assert list(tfr.read_records(f"{web.url}/a")) == RECORDS
    dataset = tfr.Dataset(f"{web.url}/a")
    web.max_body_bytes = 7
    assert dataset.record(150) == RECORDS[150]


def test_short_ranges_do_not_end_a_file_early(memory, monkeypatch):
    from fsspec.implementations.memory import MemoryFileSystem

    memory.put({"a": DATA})
    monkeypatch.setattr(
        MemoryFileSystem, "cat_file", lambda _, path, start, end: DATA[: 50 * FRAME][start:end]
    )
    for read in (tfr.count, tfr.Dataset):
        with pytest.raises(OSError, match="stopping at byte 5,000 of 20,000"):
            read(f"{memory.url}/a")


@pytest.mark.parametrize("megabytes", [2, 3])
def test_a_file_that_is_replaced_while_being_read_is_an_error(readable, megabytes):
    old = large_records(2)
    readable.put({"a": framed(old)})
    records = tfr.read_records(f"{readable.url}/a")
    delivered = [next(records)]
    readable.put({"a": framed(large_records(megabytes, seed=1))})
    with pytest.raises(OSError, match="changed after it was opened"):
        for record in records:
            delivered.append(record)
    assert delivered == old[: len(delivered)]


def test_sequential_reading_makes_few_large_requests(web, s3, bucket):
    records = large_records(24)
    web.files["a"] = framed(records)
    bucket.put(web.files)
    for server, url, limit in ((web, web.url, 4), (s3, s3.url, 7)):
        server.requests.clear()
        assert list(tfr.read_records(f"{url}/a")) == records
        assert sum(call.path.endswith("/a") for call in server.requests) <= limit


def test_the_first_record_needs_only_a_small_request(web):
    web.files["a"] = framed(large_records(4))
    next(tfr.read_records(f"{web.url}/a"))
    assert [call.headers["Range"] for call in web.requests] == ["bytes=0-0", "bytes=0-1048575"]


def test_more_streams_than_a_session_has_connections(web):
    web.has_ranges, web.files["a"] = False, framed(large_records(8))
    streams = [tfr.read_records(f"{web.url}/a") for _ in range(105)]
    assert len({record for stream in streams for record in islice(stream, 1)}) == 1


def test_damage_has_its_offset_and_a_path_without_secrets(web):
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
    built_in = [base for base in type(caught.value).__mro__ if base.__module__ == "builtins"]
    assert built_in[0] is kind
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_a_refused_connection_is_not_a_missing_file(cli):
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed_port.getsockname()[1]}/a"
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
