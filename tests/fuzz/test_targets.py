"""The fuzzer's checks, on its seeds. An input that it finds at fault becomes one more seed."""

import pytest

from tests.fuzz.targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_seeds(name):
    check, seeds = TARGETS[name]
    for seed in seeds:
        check(seed)
