"""The evidence on disk or S3. It, and not Dagster, is the authority on what happened."""
