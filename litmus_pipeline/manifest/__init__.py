"""Reading and sealing probes."""
