"""A user's suites: reading one, finding them by name, and checking one against what was frozen."""
