"""Trials that were already run: record files, and other tools' logs."""
