"""Reading and writing each annotation format."""
