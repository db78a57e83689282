"""What a live run will send, worked out with no request: its trials, their conversations, and its seeds."""
