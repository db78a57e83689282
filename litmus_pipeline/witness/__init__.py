"""The recording proxy that stands directly in front of the model, and its log."""
