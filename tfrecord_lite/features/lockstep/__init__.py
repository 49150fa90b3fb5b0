"""The fast decoder, which walks many records at once. `vectorised` has the outline."""
