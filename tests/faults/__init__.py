"""The fault suite: `scripts/faults`."""
