"""Reads a manifest of probes from a file (`reading`), and writes their hashes into it (`sealing`)."""
