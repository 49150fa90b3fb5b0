"""The parts of `interop.torch`, which is the module to import."""
