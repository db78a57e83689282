"""What a trial is sent to. A target only collects the calls, and `verification.examination` does the rest."""
