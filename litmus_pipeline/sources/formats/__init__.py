"""One file per tool, named as in `source.format`. Each has:

SUFFIXES: the files to take from a folder
SKIPPED, if there are any: globs for those among them that are not logs
MARK: what the start of one of its logs has, and no other tool's
read(files, source) -> Iterator[LoggedTrial]
planned_probes(files, source), if its logs say so: how many probes each `scope` of its trials has in all

Other files here, named after a tool, are parts of that tool's reader.
"""
