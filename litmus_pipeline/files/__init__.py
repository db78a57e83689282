"""Reads the files that users give us, within the size limits, and with errors that name the file and line.

text.py           opens a file as bytes or text: gzip, encodings, and paths as messages show them
json_text.py      parses JSON
json_lines.py     reads JSON Lines, for record files, tools' logs, the witness's log and the journal
yaml_text.py      parses YAML
archives.py       reads the JSON members of a zip file
batching.py       groups a stream into batches by size
threads.py        reads and writes batches on a second thread
tables/           reads manifests and record files as batches of rows, in any table format
finding.py        finds the files of a source, and refuses any that would be left out unread
artifacts.py      gives the digest of the file or folder that is to be released
plugins.py        loads a user's own Python function, and loads it again after an edit
local_imports.py  finds the user's files that such a function imports, without running them
locations.py      says where our own state and bundled data are
"""
