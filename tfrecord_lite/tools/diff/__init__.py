"""`diff`, and its comparison of two records."""
