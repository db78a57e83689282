"""The manifest: the list of probes.

reading.py       Reads one from a file, and checks it
parts.py         Reads the earlier turns and images that a live run sends
sealing.py       Writes the payloads' hashes into it
identity.py      Tells which probes are the same test
column_names.py  Finds the columns that look like parts of a payload
"""
