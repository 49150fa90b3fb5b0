"""The gallery: its data, its page, and its two forms, a file and a server."""
