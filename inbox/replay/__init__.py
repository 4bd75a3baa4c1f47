"""Replays and discards."""
