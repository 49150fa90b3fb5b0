"""Between payloads and Arrow batches. These modules import pyarrow."""
