"""One file per command, holding a function of the same name.

Every file is imported for `--help`, so each imports what is heavy inside its function.
"""
