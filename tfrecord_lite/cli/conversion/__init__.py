"""The commands that convert records from and to other formats."""
