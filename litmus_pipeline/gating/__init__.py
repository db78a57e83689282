"""From verified trials to a decision: cells, coverage and the gate. No I/O."""
