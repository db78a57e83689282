"""The sensors that drive evaluations. A tick's work is bounded at any number of seeds or runs."""
