"""Conditions on records: their language, and testing records against them."""
