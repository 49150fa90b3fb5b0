"""`fix`: `fix.py` runs it. The corrections are plain functions that `pack` uses too."""
