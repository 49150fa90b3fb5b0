"""The rules behind `check`, with one module per topic."""
