"""Reading the files that users give us: text, JSON, YAML, tables, archives and their own code."""
