"""The fast decoder: many payloads at once, with NumPy and no loop over the records."""
