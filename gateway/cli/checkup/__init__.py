"""What `doctor` looks at. No check changes anything, or sends a destination a request."""
