"""Copying records into other files, shuffled on disk if need be."""
