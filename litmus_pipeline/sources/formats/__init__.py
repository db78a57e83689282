"""One file per tool, named as in `source.format`. Each has:

SUFFIXES: the files to take from a folder
SKIPPED: how the names end of those among them that the tool writes beside its logs
MARK: what the start of one of its logs has, and no other tool's
read(files, source) -> Iterator[LoggedTrial]
"""
