"""Trials run now: scenarios, targets, judges and the runner."""
