"""Bridges to other tools, one module each. Import the one that you need."""
