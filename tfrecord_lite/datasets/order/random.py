"""Random numbers that are the same on every platform and with every NumPy.

NumPy may change what its generators' methods return, so this is SplitMix64 in plain integer
arithmetic. Users rely on the orders that come of it: never change a constant or a label.
"""

from __future__ import annotations

import numpy as np

from tfrecord_lite._arrays import Array, Positions

# Mixing this many numbers at a time stays in the processor's cache.
_STRETCH = 1 << 15


class SplitMix64:
    """One stream of numbers. Labels are hashed, so seed 1, epoch 0 is unlike seed 0, epoch 1."""

    def __init__(self, purpose: str, *labels: int) -> None:
        import hashlib  # It loads OpenSSL, which reading in turn can do without.

        digest = hashlib.sha256(" ".join([purpose, *map(str, labels)]).encode()).digest()
        self._key = np.uint64(int.from_bytes(digest[:8], "little"))
        self._taken = 0

    def take(self, count: int) -> Array:
        """The next `count` 64-bit numbers. They don't depend on how many are taken at a time."""
        state = np.arange(self._taken, self._taken + count, dtype=np.uint64)
        self._taken += count
        state *= np.uint64(0x9E3779B97F4A7C15)
        state += self._key
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            state ^= state >> np.uint64(shift)
            state *= np.uint64(factor)
        state ^= state >> np.uint64(31)
        return state

    def fractions(self, count: int) -> Array:
        """The next `count` numbers as floats from 0 up to, but never, 1."""
        return (self.take(count) >> np.uint64(11)).astype(np.float64) * 2.0**-53

    def permutation(self, count: int) -> Positions:
        # With its position in its low bits no key equals another, so every sorting algorithm
        # gives the same result, and sorting in place is several times faster than `argsort`.
        bits = np.uint64(count.bit_length())
        keys = np.arange(count, dtype=np.uint64)
        for start in range(0, count, _STRETCH):
            stretch = keys[start : start + _STRETCH]
            stretch |= self.take(len(stretch)) << bits
        keys.sort()
        keys &= (np.uint64(1) << bits) - np.uint64(1)
        return keys.view(np.int64)
