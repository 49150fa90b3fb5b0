"""The fuzzer's checks, on its seeds. Add any failing input that it finds as a seed."""

import pytest

from tests.fuzz.targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_seeds(name):
    check, seeds = TARGETS[name]
    for seed in seeds:
        check(seed)
