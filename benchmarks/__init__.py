"""Each module has `measure() -> list[Result]`. Run them with `python -m benchmarks`."""
