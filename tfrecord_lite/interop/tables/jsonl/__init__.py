"""Between payloads and JSON objects."""
