"""Many files: sources, readers, the writer, order and sharding, and describing."""
