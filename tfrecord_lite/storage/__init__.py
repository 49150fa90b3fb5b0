"""From names to bytes: sources, local and remote files, and the one atomic write."""
