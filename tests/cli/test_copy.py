import json
import os

import pytest

import tfrecord_lite as tfr
from tests.frames import frame
from tests.marks import needs_resource_limits

# Payloads of every kind: copy never looks inside them.
RECORDS = [b"", b"\0\0", *(b"record %d" % number for number in range(98))]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tfr.write("in.tfrecord", RECORDS)
    return tmp_path


def records(source, **options):
    return list(tfr.read_records(source, **options))


def damage(path):
    data = bytearray(path.read_bytes())
    data[data.index(b"record 90")] ^= 1
    path.write_bytes(data)


def test_files_are_merged_in_order_and_recompressed(cli, folder):
    tfr.write("more.gz", [b"more"])
    printed = cli("copy", "in.tfrecord", "more.gz", "-o", "new/all", "--compression", "ZLIB").stdout
    assert records("new/all", compression="zlib") == [*RECORDS, b"more"]
    assert printed == "101 records  new/all\n"


def test_a_plain_copy_is_the_same_bytes(cli, folder):
    cli("copy", "in.tfrecord", "-o", "out")
    assert (folder / "out").read_bytes() == (folder / "in.tfrecord").read_bytes()


def test_shards_by_size_keep_the_order(cli):
    printed = cli("copy", "in.tfrecord", "-o", "out", "--max-shard-bytes", "0.5KiB", "--json")
    [output] = json.loads(printed.stdout)["outputs"]
    assert records(output["paths"]) == RECORDS
    assert all(512 - 25 < os.path.getsize(path) <= 512 for path in output["paths"][:-1])


def test_splits_are_reported_and_sharded(cli):
    options = ["--split", "train=.8", "--split", "val=.2", "--shards", 2, "--seed", 3, "--json"]
    result = json.loads(cli("copy", "in.tfrecord", "-o", "out/", "--shuffle", *options).stdout)
    assert result == {
        "records": 100,
        "outputs": [
            {
                "split": name,
                "paths": [f"out/{name}.tfrecord-0000{number}-of-00002" for number in range(2)],
                "records": size,
            }
            for name, size in (("train", 80), ("val", 20))
        ],
    }
    _, held_out = tfr.Dataset("in.tfrecord").split([0.8, 0.2], seed=3)
    assert sorted(records("out/val.tfrecord@2")) == sorted(map(held_out.record, range(20)))


def test_standard_input_is_split_like_a_file(cli, folder):
    cli("copy", "in.tfrecord", "-o", "file.gz", "--split", "a=1/3,b=2/3")
    with open("in.tfrecord", "rb") as stream:
        cli("copy", "-", "-o", "pipe.gz", "--split", "a=1/3,b=2/3", stdin=stream)
    assert [records(f"pipe-{name}.gz") for name in "ab"] == [
        records(f"file-{name}.gz") for name in "ab"
    ]
    assert len(os.listdir()) == 5


def test_damage_stops_the_copy_unless_it_is_skipped(cli, folder):
    damage(folder / "in.tfrecord")
    command = ["copy", "in.tfrecord", "-o", "out", "--split", "a=50,b=50"]
    assert "record 92" in cli(*command, status=1).stderr
    assert os.listdir() == ["in.tfrecord"]
    assert cli(*command, "--skip-corrupt").stderr.count("warning") == 1
    assert sorted(records(["out-a", "out-b"])) == sorted({*RECORDS} - {b"record 90"})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["-o", "./in.tfrecord"], "would overwrite the input"),
        (["-o", "out", "--split", "train=.8,val=.1"], "add up to 0.9"),
        (["-o", "out", "--max-shard-bytes", "big"], "such as 1000000, 200MB"),
        (["-o", "out", "--shuffle", "--memory", "512"], "too little memory"),
        (["-o", "out", "--shuffle", "--temp-dir", "nowhere"], "no folder 'nowhere'"),
    ],
)
def test_mistakes_are_named_and_write_nothing(cli, options, message):
    assert message in cli("copy", "in.tfrecord", *options, status=2).stderr
    assert os.listdir() == ["in.tfrecord"]


@needs_resource_limits
@pytest.mark.parametrize(("limit", "maximum", "status"), [("NOFILE", 150, 0), ("FSIZE", 20_000, 2)])
def test_a_shuffle_with_few_descriptors_or_a_full_disk(cli, limit, maximum, status):
    import resource

    # Each of the first files is still too large for the memory, so it is spread again.
    tfr.write("in.tfrecord", (b"%05d" % number * 100 for number in range(10_000)))
    result = cli(
        *("copy", "in.tfrecord", "-o", "out", "--shuffle", "--memory", "64kB"),
        status=status,
        preexec_fn=lambda: resource.setrlimit(
            getattr(resource, f"RLIMIT_{limit}"), (maximum, maximum)
        ),
    )
    assert sorted(os.listdir()) == ["in.tfrecord", "out"][: 1 if status else 2]
    if status:
        assert "cannot write a temporary file in '.'" in result.stderr
    else:
        assert sorted(records("out")) == records("in.tfrecord")


@pytest.mark.parametrize(
    "command",
    [
        ["copy", "-", "-o", "in.html"],
        ["repair", "-", "-o", "in.html"],
        ["unpack", "jsonl", "-", "-o", "in.html"],
        ["pack", "jsonl", "-", "-o", "in.html"],
        pytest.param(["unpack", "parquet", "-", "-o", "in.html"], marks=pytest.mark.extras),
        pytest.param(["view", "-", "-o", "in.html"], marks=pytest.mark.extras),
    ],
    ids=" ".join,
)
def test_no_command_overwrites_the_file_behind_standard_input(cli, folder, command):
    content = b'{"a": 1}\n' if command[0] == "pack" else frame(tfr.encode({"a": 1}))
    (folder / "in.html").write_bytes(content)
    with open("in.html", "rb") as stream:
        assert "would overwrite the input" in cli(*command, stdin=stream, status=2).stderr
    assert (folder / "in.html").read_bytes() == content


def test_real_files_keep_their_payloads(cli, corpus):
    names = ["raccoon/test.record", "baskerville-zlib/*.tfr", "tfx-sequence", "magenta"]
    sources = [str(corpus / name) for name in names]
    cli("copy", *sources, "-o", "out.gz", "--shuffle", "--memory", "100kB", "--shards", 3)
    assert sorted(records("out.gz@3")) == sorted(records(sources))
