"""Images: their headers, their pixels, and finding them in a record."""
