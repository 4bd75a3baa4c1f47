"""Benchmarks that drive the real commands. Start with `python -m bench --help`."""


class BenchError(Exception):
    """A run that cannot be trusted, and so gives no figure."""
