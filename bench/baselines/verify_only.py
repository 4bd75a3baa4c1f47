"""A reference: a Starlette endpoint that verifies and logs, and stores nothing."""

from bench.baselines.common import create_tables, listen, run

if __name__ == "__main__":
    run(migrate=create_tables, serve=lambda setup: listen(setup, store=None))
