"""Random numbers that are the same on every platform and with every NumPy.

NumPy may change what its generators' methods return, so this is SplitMix64 in plain integer
arithmetic. Users rely on the resulting orders: never change a constant or a label.
"""

from __future__ import annotations

import hashlib

import numpy as np

from tfrecord_lite._arrays import Array, Positions

# This many numbers fit in the processor's cache.
_CHUNK_SIZE = 1 << 15


def numbers_at(key: int, places: Array) -> Array:
    """The 64-bit numbers at `places` in the stream that has this key."""
    state: Array = places.astype(np.uint64, copy=False) * np.uint64(0x9E3779B97F4A7C15)
    state += np.uint64(key)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state ^= state >> np.uint64(shift)
        state *= np.uint64(factor)
    state ^= state >> np.uint64(31)
    return state


class SplitMix64:
    """A stream of random numbers, seeded by a purpose and labels such as the seed and epoch.

    They are hashed together, so seed 1 with epoch 0 is unrelated to seed 0 with epoch 1.
    """

    def __init__(self, purpose: str, *labels: int) -> None:
        digest = hashlib.sha256(" ".join([purpose, *map(str, labels)]).encode()).digest()
        self._key = int.from_bytes(digest[:8], "little")
        self._taken = 0

    def take(self, count: int) -> Array:
        """The next `count` 64-bit numbers. They don't depend on how many are taken at a time."""
        state = np.arange(self._taken, self._taken + count, dtype=np.uint64)
        self._taken += count
        return numbers_at(self._key, state)

    def fractions(self, count: int) -> Array:
        """The next `count` numbers as floats in [0, 1)."""
        return (self.take(count) >> np.uint64(11)).astype(np.float64) * 2.0**-53

    def permutation(self, count: int) -> Positions:
        """The numbers below `count` in random order."""
        # Each key has its position in its low bits, so the keys are unique and every sorting
        # algorithm gives the same result. Sorting in place is several times faster than `argsort`.
        bits = np.uint64(count.bit_length())
        keys = np.arange(count, dtype=np.uint64)
        for start in range(0, count, _CHUNK_SIZE):
            chunk = keys[start : start + _CHUNK_SIZE]
            chunk |= self.take(len(chunk)) << bits
        keys.sort()
        keys &= (np.uint64(1) << bits) - np.uint64(1)
        return keys.view(np.int64)
