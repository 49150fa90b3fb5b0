"""Between Arrow batches and the cells of CSV and TSV files."""
