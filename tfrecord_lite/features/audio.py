"""Recognising audio files by their headers. Nothing is decoded."""

from __future__ import annotations

import struct
from typing import NamedTuple

_MAX_WAV_CHUNKS = 64
# Uncompressed WAV: integers, floats, A-law and mu-law, and the header for over two channels.
_WAV_UNCOMPRESSED = (1, 3, 6, 7, 0xFFFE)
# MP3 has no signature, so a file without a tag must start with this many frames in a row.
_MIN_MP3_FRAMES = 3
# By the version bits of a frame: MPEG-1, MPEG-2 and MPEG-2.5.
_MP3_RATES = {3: (44100, 48000, 32000), 2: (22050, 24000, 16000), 0: (11025, 12000, 8000)}
_MPEG1_KBITS = (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0)
_MPEG2_KBITS = (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0)


class AudioHeader(NamedTuple):
    """What the start of an audio file says. Whatever it does not say is None."""

    format: str
    rate: int | None = None
    channels: int | None = None
    seconds: float | None = None


def audio_header(data: bytes) -> AudioHeader | None:
    """The header of a WAV, FLAC, Ogg, MP3, M4A or AIFF file, or None for anything else."""
    if data.startswith(b"RIFF") and data.startswith(b"WAVE", 8):
        return _wav(data)
    if data.startswith(b"OggS\0"):
        return _ogg(data)
    if data.startswith(b"FORM") and data.startswith((b"AIFF", b"AIFC"), 8):
        return AudioHeader("AIFF")
    if data.startswith((b"ftypM4A ", b"ftypM4B "), 4):
        return AudioHeader("M4A")
    start = _id3_size(data)
    if data.startswith((b"fLaC\0", b"fLaC\x80"), start):
        return _flac(data[start + 18 : start + 26])
    return _mp3(data, start)


def _wav(data: bytes) -> AudioHeader:
    header, start, bytes_per_second = AudioHeader("WAV"), 12, 0
    for _ in range(_MAX_WAV_CHUNKS):
        if start + 8 > len(data):
            break
        name, size = struct.unpack_from("<4sI", data, start)
        start += 8
        if name == b"fmt " and start + 14 <= len(data):
            encoding, channels, rate, _, frame_bytes = struct.unpack_from("<HHIIH", data, start)
            header = AudioHeader("WAV", rate, channels)
            bytes_per_second = rate * frame_bytes if encoding in _WAV_UNCOMPRESSED else 0
        elif name == b"data" and bytes_per_second:
            # A file that was written to a pipe states the largest possible size.
            return header._replace(seconds=min(size, len(data) - start) / bytes_per_second)
        start += size + size % 2
    return header


def _flac(stream_info: bytes) -> AudioHeader:
    """The 64 bits hold the rate (20), channels (3), bits per sample (5) and samples (36)."""
    bits = int.from_bytes(stream_info, "big")
    rate, channels, samples = bits >> 44, (bits >> 41 & 7) + 1, bits & (2**36 - 1)
    if len(stream_info) < 8 or not rate:
        return AudioHeader("FLAC")
    return AudioHeader("FLAC", rate, channels, samples / rate or None)


def _ogg(data: bytes) -> AudioHeader | None:
    start = 27 + sum(data[26:27])
    packet = data[start : start + 16]
    if len(packet) < 16:
        return None
    if packet.startswith(b"\x01vorbis"):
        return AudioHeader("Ogg Vorbis", int.from_bytes(packet[12:], "little"), packet[11])
    if packet.startswith(b"OpusHead"):
        return AudioHeader("Ogg Opus", None, packet[9])
    return AudioHeader("Ogg FLAC") if packet.startswith(b"\x7fFLAC") else None


def _id3_size(data: bytes) -> int:
    if len(data) < 10 or not data.startswith((b"ID3\2", b"ID3\3", b"ID3\4")):
        return 0
    return 10 + (data[6] << 21 | data[7] << 14 | data[8] << 7 | data[9])


def _mp3(data: bytes, start: int) -> AudioHeader | None:
    headers = set()
    for _ in range(1 if start else _MIN_MP3_FRAMES):
        frame = data[start : start + 4]
        if len(frame) < 4 or frame[0] != 0xFF or frame[1] & 0xE6 != 0xE2:
            return None
        version, rate_index = frame[1] >> 3 & 3, frame[2] >> 2 & 3
        kbits = (_MPEG1_KBITS if version == 3 else _MPEG2_KBITS)[frame[2] >> 4]
        if version not in _MP3_RATES or rate_index == 3 or not kbits:
            return None
        rate = _MP3_RATES[version][rate_index]
        headers.add(AudioHeader("MP3", rate, 1 if frame[3] >> 6 == 3 else 2))
        start += (144_000 if version == 3 else 72_000) * kbits // rate + (frame[2] >> 1 & 1)
    return headers.pop() if len(headers) == 1 else None
