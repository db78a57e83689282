"""The `local` extra: a small real model on the CPU, served on loopback, and any model's tokenizer."""
