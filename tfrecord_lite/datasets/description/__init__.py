"""Finding out what an unknown dataset holds."""
