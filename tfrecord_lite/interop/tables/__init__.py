"""The parts behind `interop.jsonl`, `interop.parquet` and `interop.arrow`. None is public."""
