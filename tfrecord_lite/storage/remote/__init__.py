"""Files behind URLs, through fsspec. Nothing here is imported until a URL is met."""
