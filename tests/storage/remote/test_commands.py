"""Commands run in this process, since loading s3fs would take each command most of a second."""

import pytest

import tfrecord_lite as tfr
from tests.frames import framed
from tests.storage.remote.servers import DATA, FRAME
from tfrecord_lite.cli.main import main

pytestmark = pytest.mark.extras

EXAMPLES = framed(tfr.encode({"number": number}) for number in range(77))


@pytest.mark.parametrize(
    ("command", "words"),
    [("count", "77"), ("head", "number"), ("describe", "77 records"), ("verify", "77 intact")],
)
def test_commands_that_read(web, capsys, command, words):
    web.files["a"] = EXAMPLES
    assert main([command, f"{web.url}/a?token=hunter2"]) == 0
    printed = "".join(capsys.readouterr())
    assert words in printed
    assert "hunter2" not in printed


def test_commands_that_write(bucket):
    bucket.put({"a": EXAMPLES, "cut": DATA[:-5]})
    url = bucket.url
    assert main(["copy", f"{url}/a", "-o", f"{url}/copy"]) == 0
    assert main(["repair", f"{url}/cut", "-o", f"{url}/repaired"]) == 1
    assert main(["index", f"{url}/repaired"]) == 0
    assert main(["unpack", "jsonl", f"{url}/a", "-o", f"{url}/a.jsonl"]) == 0
    assert main(["pack", "jsonl", f"{url}/a.jsonl", "-o", f"{url}/packed"]) == 0
    contents = bucket.contents()
    assert contents["copy"] == contents["packed"] == EXAMPLES
    assert contents["repaired"] == DATA[:-FRAME]
    assert contents["repaired.idx"].startswith(b"0 100\n100 100\n")


def test_another_spelling_of_the_input_is_not_overwritten(bucket, capsys):
    bucket.put({"a": DATA[:-5]})
    assert main(["repair", f"{bucket.url}/*", "-o", bucket.url.replace("s3:", "s3a:") + "/a"]) == 2
    assert "overwrite the input" in capsys.readouterr().err
    assert bucket.contents() == {"a": DATA[:-5]}


def test_a_dropped_transfer_is_not_reported_as_damage(web, tmp_path, capsys):
    web.files["a"], web.drop_at, web.drops = DATA, 50 * FRAME, 1000
    assert main(["repair", f"{web.url}/a", "-o", str(tmp_path / "out")]) == 2
    assert "keeps stopping" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
