"""Which records come, and when: shuffling, mixing and sharding."""
