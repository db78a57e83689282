"""The three sensors. Each looks only at runs that are under way or have just ended."""
