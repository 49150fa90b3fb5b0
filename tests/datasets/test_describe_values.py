import io
import json
import statistics
import struct
import wave

import numpy as np
import pytest

import tfrecord_lite as tfr
from tests.frames import framed


def described(values):
    found = tfr.describe(io.BytesIO(framed([tfr.encode({"x": value}) for value in values])))
    json.dumps(found.to_dict(), allow_nan=False)
    [key] = found.keys
    return key


@pytest.mark.parametrize(
    "values",
    [
        [2**62 + 1, 2**62 + 3],
        [2**63 - 1, 2**63 - 2, 2**63 - 9],
        [-(2**63), 2**63 - 1],
        [-(2**63)] * 3,
        [2.0**127, -(2.0**127), 2.0**127],
        [2.0**-149, 2.0**-148],
        [2.0**23, 2.0**23 + 1],
    ],
)
def test_mean_and_std_are_right_at_the_extremes_and_across_files(values):
    files = [io.BytesIO(framed([tfr.encode({"x": value})])) for value in values]
    for key in (described(values), *tfr.describe(files).keys):
        assert key.mean == float(statistics.mean(values))
        assert key.std == pytest.approx(statistics.pstdev(values), rel=1e-12, abs=0)


def test_a_long_list_counts_each_of_its_values():
    values = np.arange(600_000)
    key = described([values])
    assert (key.mean, key.std, key.counts) == (values.mean(), pytest.approx(values.std()), None)


def test_close_large_numbers_are_shown_with_the_digits_that_differ():
    assert f"mean {2**62 + 2}, std 1" in described([2**62 + 1, 2**62 + 3]).values
    assert described([1.0, 1 + 2.0**-20]).values.startswith("1 to 1.00000095")


def test_nan_and_infinity_are_counted_apart():
    key = described([1.0, 1.0, 3.0, 3.0, np.nan, np.inf, -np.inf, np.nan])
    assert (key.mean, key.std, key.not_finite, key.counts) == (2, 1, 4, ((1, 2), (3, 2)))
    assert "1 (2 times, 25%), 3 (2); and 4 NaN or infinite" in key.values
    key = described([np.nan])
    assert (key.mean, key.std, key.counts, key.values) == (None, None, None, "1 NaN or infinite")


def test_a_dominant_label_shows():
    key = described([4] * 91 + [0, 1, 2, 3, 5, 6, 7, 8, 9])
    assert key.counts[:2] == ((4, 91), (0, 1))
    assert "10 distinct: 4 (91 times, 91%), 0 (1)" in key.values
    assert "99.9%" in described([[0] * 99_999 + [1]]).values


@pytest.mark.parametrize(
    ("distinct", "words"),
    [
        (1, "always 'v0'"),
        (5, "5 distinct: 'v0' (2 times, 20%), 'v1' (2), 'v2' (2), 'v3' (2), 'v4' (2)"),
        (100, "(2) and 95 more"),
        (101, "such as 'v0', 'v1', 'v2', ..."),
    ],
)
def test_some_texts_never_look_like_all_of_them(distinct, words):
    key = described([f"v{number}" for number in range(distinct)] * 2)
    assert key.values.endswith(words)
    assert len(key.counts or ()) == (distinct if distinct <= 100 else 0)


def test_counts_of_other_bytes():
    assert described([b"\xff", b"\xff", b"\0"]).counts == ((b"\xff", 2), (b"\0", 1))
    assert described([np.array("cat", size).tobytes() for size in ("U3", "U9")]).counts == (
        ("cat", 2),
    )
    long = described(["a b" * 400] * 2)
    assert (long.counts, "such as" in long.values) == (None, True)


def wav(frames):
    stream = io.BytesIO()
    with wave.open(stream, "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes(bytes(2 * frames))
    return stream.getvalue()


FLAC = b"fLaC\0\0\0\x22" + bytes(10) + (44100 << 44 | 1 << 41 | 15 << 36 | 88200).to_bytes(8, "big")
OGG = b"OggS\0\2" + bytes(20) + b"\1\x1e"
MP3_FRAME = b"\xff\xfb\x90\xc0".ljust(417, b"\0")


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ([wav(8000), wav(24000)], "WAV audio, 16,000 Hz, 1 channel, 0.5 to 1.5 s,"),
        ([FLAC], "FLAC audio, 44,100 Hz, 2 channels, 2 s,"),
        ([OGG + b"\1vorbis" + struct.pack("<IBI", 0, 2, 8000)], "Ogg Vorbis audio, 8,000 Hz, 2"),
        ([OGG + b"OpusHead\1\1" + bytes(9)], "Ogg Opus audio, 1 channel,"),
        ([MP3_FRAME * 3, b"ID3\4\0\0\0\0\1\0" + bytes(128) + MP3_FRAME], "MP3 audio, 44,100 Hz, 1"),
        ([b"\0\0\0\x1cftypM4A \0\0\0\0", wav(1)], "M4A or WAV audio, 16 to 46 bytes"),
        ([MP3_FRAME + bytes(900)], "binary"),
        (["ID3 is a tag format"], "UTF-8 text"),
        ([wav(1), b"\xff"], "a mix (1 audio, 1 binary)"),
    ],
    ids=range(9),
)
def test_audio_is_recognised(values, words):
    assert described(values).values.startswith(words)


def test_audio_that_is_cut_short_is_no_error():
    files = (wav(4), FLAC, OGG + b"\1vorbis" + bytes(9), b"ID3\4" + bytes(6) + MP3_FRAME[:9])
    assert "audio" in described([file[:end] for file in files for end in range(50)]).values


def test_where_describes_only_the_records_that_match(tmp_path):
    tfr.write(tmp_path / "a", [{"other": 1}])
    tfr.write(tmp_path / "b", [{"label": n % 2, "n": n} for n in range(6)])
    found = tfr.describe([tmp_path / "a", tmp_path / "b"], where="label = 1")
    assert (found.records, found.sampled, found.keys[1].mean) == (3, False, 3)
    with pytest.raises(ValueError, match="'label'"):
        tfr.describe(tmp_path / "b", where="lable = 1")


def test_the_sample_is_made_of_records_that_match(tmp_path):
    common, rare = (framed([tfr.encode({"x": x})]) for x in (0, 1))
    (tmp_path / "a").write_bytes(common * 1_200_000 + rare)
    assert tfr.describe(tmp_path / "a", where="x = 1").records == 1
    assert tfr.describe(tmp_path / "a", where="x = 0").sampled
