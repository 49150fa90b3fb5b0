import io
import json
import struct

import numpy as np
import pytest
from google.protobuf import any_pb2, descriptor_pb2, json_format, type_pb2
from hypothesis import given
from hypothesis import strategies as st

import tfrecord_lite as tfr
from tests.frames import framed
from tfrecord_lite.interop import jsonl
from tfrecord_lite.protos import example_pb2


def varint(number):
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    if isinstance(value, float):
        return varint(number << 3 | 1) + struct.pack("<d", value)
    return varint(number << 3 | 2) + varint(len(value)) + value


def describe(payloads, **options):
    return tfr.describe(io.BytesIO(framed(payloads)), **options)


def unpacked(payloads, proto, **options):
    output = io.BytesIO()
    jsonl.unpack(io.BytesIO(framed(payloads)), output, proto=proto, **options)
    return [json.loads(line) for line in output.getvalue().splitlines()]


@pytest.fixture
def head(cli, tmp_path):
    def run(payloads, *flags, **options):
        (tmp_path / "records").write_bytes(framed(payloads))
        return cli("head", "records", *flags, cwd=tmp_path, **options)

    return run


@pytest.fixture
def types(tmp_path):
    """A descriptor set in which a file comes before the one that it imports."""
    files = descriptor_pb2.FileDescriptorSet()
    fields = [
        {"name": "query_id", "number": 1, "type": "TYPE_INT64", "label": "LABEL_OPTIONAL"},
        {"name": "documents", "number": 2, "type": "TYPE_MESSAGE", "label": "LABEL_REPEATED"},
    ]
    fields[1]["type_name"] = ".tfrecord_lite.Example"
    files.file.add(
        name="search.proto",
        package="search",
        dependency=[example_pb2.DESCRIPTOR.name],
        message_type=[{"name": "Query", "field": fields}],
    )
    (tmp_path / "partial.desc").write_bytes(files.SerializeToString())
    example_pb2.DESCRIPTOR.CopyToProto(files.file.add())
    (tmp_path / "types.desc").write_bytes(files.SerializeToString())
    return tmp_path / "types.desc"


EXAMPLE = tfr.encode({"relevance": 2})
QUERY = field(1, 7) + field(2, EXAMPLE)
EVENT = (
    field(1, 1599310762.5)
    + field(2, -3)
    + field(2, 4)
    + field(5, field(1, b"hi") + b"\x15" + struct.pack("<f", 0.1) + b"\x1d\7\0\0\0")
    + field(6, EXAMPLE)
    + field(7, b"\x1b[2J" + b"x" * 3)
    + b"\x43\x08\x01\x44"
)


def test_head_shows_a_tree_of_numbered_fields(head):
    assert head([EVENT]).stdout.splitlines()[2:] == [
        "  1: 1599310762.5 (double)",
        "  2: -3, 4",
        "  5:",
        "    1: 'hi'",
        "    2: 0.1 (float)",
        "    3: 7 (fixed32)",
        "  6: Example",
        "    relevance  int64[1]  2",
        r"  7: '\x1b[2Jxxx'",
        "  8:",
        "    1: 1",
    ]


def test_json_has_every_value_and_the_payload(head):
    payload = field(1, float("nan")) + field(3, EXAMPLE) * 9
    assert "3: ... 4 more" in head([payload]).stdout
    [record] = json.loads(head([payload], "--json").stdout, parse_constant=pytest.fail)["records"]
    example = {"field": 3, "kind": "Example", "value": {"features": {"relevance": [2]}}}
    assert record["fields"] == [{"field": 1, "kind": "double", "value": "nan"}] + [example] * 9
    assert "base64" in record["payload"]


@pytest.mark.parametrize(
    "payload",
    [
        field(3, 5),
        field(1, field(2, 5)),
        field(1, field(1, b"")),
        field(1, field(1, field(1, b"name"))) + field(3, 5),
        field(1, field(1, field(1, b"name") + field(3, 5))),
        field(1, b"") * 3,
        field(1, EXAMPLE),
    ],
)
def test_a_message_that_parses_as_an_example_is_not_shown_as_one(head, payload):
    assert "not an Example, but a protobuf message" in head([payload]).stdout
    assert describe([payload] * 50).fields[1].present == 50


def test_real_examples_stay_examples_and_their_extra_fields_show(head):
    printed = head([b"", tfr.encode({}), EXAMPLE + field(9, b"extra")]).stdout
    assert printed.count("an Example without features") == 2
    assert printed.endswith("2\n  and fields that an Example does not have:\n    9: 'extra'\n")
    assert describe([b"", tfr.encode({})]).fields == ()


def test_the_limits_are_named(head):
    deep = field(1, 1)
    for _ in range(2000):
        deep = field(3, deep)
    many, large = field(3, 1) * 500_001, field(3, bytes(32 << 20))
    printed = head([deep, many, large]).stdout
    for limit in ("deeper than 32 levels", "over 500,000 fields", "larger than 32 MiB"):
        assert f"(not parsed: {limit}" in printed
    assert describe([deep]).fields[-1].values.endswith("1 not parsed: deeper than 32 levels")
    wide = describe([b"".join(field(number, 1) for number in range(3, 1500))])
    assert (len(wide.fields), wide.fields_truncated) == (1001, True)


@given(st.lists(st.sampled_from([*b"\0\1\2\3\x08\t\n\x0b\x0c\r\x12\x1a\x80\xffa"])).map(bytes))
def test_any_payload_can_be_described(payload):
    found = describe([payload, field(3, payload)])
    assert json.loads(json.dumps(found.to_dict(), allow_nan=False))["records"] == 2


def test_describe_sums_up_fields(cli, tmp_path):
    payloads = [QUERY + field(2, EXAMPLE), field(1, 9), b"plain text"]
    root, number, examples = describe(payloads).fields
    assert (root.path, root.kinds, root.present) == ((), ("message", "text"), 3)
    assert (number.path, number.present, number.values) == ((1,), 2, "7 to 9, mean 8, std 1")
    assert (examples.repeats, examples.examples, examples.keys[0].counts) == ((2, 2), 2, ((2, 2),))
    tfr.write(tmp_path / "a", payloads)
    assert "\n  relevance  int64" in cli("describe", tmp_path / "a").stdout


def test_binary_values_that_happen_to_parse_add_no_fields():
    random = np.random.default_rng(0)
    _, binary = describe([field(4, random.bytes(4)) for _ in range(2000)]).fields
    assert binary.kinds == ("bytes",)


def test_describe_says_when_the_fields_are_from_a_sample():
    found = describe([field(3, 1)] * 50_001)
    assert (found.records, found.sampled, found.fields[0].present) == (50_001, True, 50_000)


def test_head_with_a_type_shows_names_and_unknown_fields(head, types):
    payloads = [QUERY + field(9, b"new")]
    assert head(payloads, "--proto", "types.desc:search.Query").stdout.splitlines()[1:] == [
        "  query_id: 7",
        "  documents: Example",
        "    relevance  int64[1]  2",
        "  9 (unknown field): 'new'",
    ]
    result = head(payloads, "--proto", f"{types}:Query", "--json")
    [record] = json.loads(result.stdout)["records"]
    assert record["message"]["query_id"] == "7"
    assert record["unknown_fields"] == [{"field": "9", "kind": "text", "value": "new"}]


def test_a_module_is_found_by_name_or_by_path(head, tmp_path):
    (tmp_path / "generated").mkdir()
    (tmp_path / "generated/my_pb2.py").write_text("from google.protobuf.type_pb2 import Field")
    payload = type_pb2.Field(kind="TYPE_BOOL", packed=True).SerializeToString()
    for module in ("generated.my_pb2", "generated/my_pb2.py"):
        printed = head([payload], "--proto", f"{module}:Field").stdout
        assert printed.endswith("  kind: TYPE_BOOL\n  packed: True\n")


def test_unpack_writes_json_that_protobuf_reads_back(cli, tmp_path):
    messages = [type_pb2.Type(name=f"größe {n}", fields=[{"type_url": "a"}]) for n in range(3)]
    payloads = [message.SerializeToString() for message in messages]
    objects = unpacked(payloads, type_pb2.Type)
    assert objects[0] == {"name": "größe 0", "fields": [{"type_url": "a"}]}
    assert [json_format.ParseDict(each, type_pb2.Type()) for each in objects] == messages
    tfr.write(tmp_path / "a", payloads)
    flags = ("--proto", "google.protobuf.type_pb2:Type", "--start", 2, "-o", "-")
    assert json.loads(cli("unpack", "jsonl", tmp_path / "a", *flags).stdout) == objects[2]


def test_unpack_without_a_type_asks_for_one():
    with pytest.raises(tfr.DecodeError, match=r"record 1: .* name its type with proto="):
        unpacked([EXAMPLE, EVENT[:9]], None)


def test_unpack_refuses_to_leave_out_fields(types):
    payloads = [QUERY, field(2, EXAMPLE + field(4, 1)) + field(9, 1), field(9, 2)]
    with pytest.raises(tfr.DecodeError, match=r"record 1: .* lost: 9, documents.4"):
        unpacked(payloads, f"{types}:Query")


def test_the_inside_of_an_any_is_not_lost_in_silence():
    def option(name):
        value = any_pb2.Any(type_url=f"types/{name}", value=field(90, 1))
        return [type_pb2.Option(value=value).SerializeToString()]

    with pytest.raises(tfr.DecodeError, match=r"value.90"):
        unpacked(option("google.protobuf.Type"), type_pb2.Option)
    with pytest.raises(tfr.DecodeError, match=r"record 0: .*no\.Such"):
        unpacked(option("no.Such"), type_pb2.Option)


def test_a_payload_of_another_type_is_an_error_and_nothing_is_written(types, tmp_path):
    tfr.write(tmp_path / "a", [QUERY, b"\xff"])
    with pytest.raises(tfr.DecodeError, match=r"record 1: .* does not parse as search\.Query"):
        jsonl.unpack(tmp_path / "a", tmp_path / "out", proto=f"{types}:Query")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("proto", "words"),
    [
        ("Query", "takes MODULE:CLASS"),
        ("search.proto:Query", "protoc --include_imports"),
        ("types.desc:Querry", "It has: .*search.Query"),
        ("partial.desc:Query", "lacks files that it imports"),
        ("text.desc:Query", "not a descriptor set"),
        ("absent.desc:Query", "absent.desc"),
        ("absent_pb2:Query", "cannot import absent_pb2"),
        ("google.protobuf.any_pb2:All", "It has: Any"),
        ("json:loads", "must name a protobuf message class"),
    ],
)
def test_a_type_that_cannot_be_found(types, monkeypatch, proto, words):
    monkeypatch.chdir(types.parent)
    (types.parent / "text.desc").write_text('syntax = "proto3";')
    with pytest.raises((ValueError, ImportError, OSError), match=words):
        unpacked([QUERY], proto)


@pytest.mark.parametrize("options", [{"where": "a = 1"}, {"keep": "a"}, {"rename": {"a": "b"}}])
def test_options_for_keys_are_refused_with_a_type(options):
    with pytest.raises(ValueError, match="cannot go with proto="):
        unpacked([b""], type_pb2.Type, **options)
