"""Which records are read, and in what order: sharding, shuffling and mixing."""
