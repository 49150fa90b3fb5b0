"""Files behind URLs, through fsspec. Nothing here is imported until a URL is used.

`stores` turns a URL into files, `files` reads one, and `uploads` writes them. They make their
requests through a class from `backends`, `http` or `providers`, and `retries` handles failures.
"""
