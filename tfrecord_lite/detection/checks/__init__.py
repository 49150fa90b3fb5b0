"""The rules behind `check`, one module a subject."""
