"""`check`: `check.py` runs it, and the other modules hold the rules of one topic each."""
