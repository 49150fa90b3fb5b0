"""Payloads to values and back: schemas, the decoder, the encoder and columns."""
