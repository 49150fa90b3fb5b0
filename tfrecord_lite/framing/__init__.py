"""Bytes on disk to payloads and back: lengths, checksums, compression and salvage."""
