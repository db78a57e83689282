"""One file per tool, named as in `source.format`. Each has:

SUFFIXES: the files to take from a folder
read(files, source) -> Iterator[LoggedTrial]
"""
