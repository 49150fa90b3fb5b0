"""How a `Sample` is drawn when a notebook shows it.

Drawing belongs to `viz`, which `detection` must not import. The package's `__init__` is above
both, and connects them by setting `draw_sample`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

# Takes a `Sample` and returns a Pillow image.
draw_sample: Callable[[Any], Any]
