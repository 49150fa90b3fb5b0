"""The parts of `interop.arrow`, `jsonl`, `parquet` and `table`.

Those four can be imported without pyarrow. So a function that needs it calls `require_pyarrow`,
and only then imports the parts that import pyarrow.
"""

from tfrecord_lite._extras import require


def require_pyarrow() -> None:
    require("pyarrow", package="pyarrow", purpose="Working with Arrow, Parquet and CSV tables")
