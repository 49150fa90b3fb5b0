"""Values and columns to payloads."""
