"""The shared vocabulary: the suite, the tables, the decision and the errors."""
