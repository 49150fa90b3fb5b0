"""Finding where records lie, and fetching them by number."""
