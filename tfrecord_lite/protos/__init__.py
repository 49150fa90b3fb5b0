"""Compiled protobuf modules. `make protos` writes them from protos/; never edit them."""
