"""The commands that work on any records."""
