"""Files behind URLs, through fsspec, which is imported on first use."""
