"""The tile plan, seams, voting and zones."""
