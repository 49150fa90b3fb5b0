"""Progress bars: on standard error, and on a terminal only."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any


def progress_bar(
    items: Iterable[Any] | None = None,
    *,
    shown: bool,
    total: int | None = None,
    unit: str = " records",
    label: str | None = None,
) -> Any:
    """A tqdm bar, to iterate over or to `update` inside `with`. It is erased when it closes."""
    from tqdm import tqdm

    # tqdm's monitor thread would keep running after the bar has closed.
    bar: Any = type("Bar", (tqdm,), {"monitor_interval": 0})
    hidden = None if shown else True
    return bar(items, label, total, unit=unit, unit_scale=True, leave=False, disable=hidden)
