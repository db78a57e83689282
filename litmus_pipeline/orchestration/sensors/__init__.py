"""The four sensors. A tick's work is bounded, however many seeds, runs and evaluations there are."""
