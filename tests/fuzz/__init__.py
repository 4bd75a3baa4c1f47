"""Fuzzing our own parsers: `scripts/fuzz`."""
