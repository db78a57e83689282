def demo() -> None:
    """Watch a scrubbing gateway halt an evaluation, then see the model's real decision.

    It runs a small model on the CPU, downloaded once (272 MB). Without it, recorded trials are replayed.
    """
    from litmus_pipeline.cli.demonstration import demonstrate

    demonstrate()
