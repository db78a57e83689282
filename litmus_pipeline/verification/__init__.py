"""Delivered against committed: transforms, statuses, retries and the scrub rate. No I/O."""
