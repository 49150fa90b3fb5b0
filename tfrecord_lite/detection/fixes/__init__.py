"""The corrections behind `fix`, as plain functions that `pack` uses too."""
