"""The command line. It parses arguments and prints, and has no logic of its own."""
