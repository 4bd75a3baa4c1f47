"""Running effects."""
