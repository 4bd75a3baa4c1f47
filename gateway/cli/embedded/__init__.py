"""Real PostgreSQL and Valkey servers that live in a folder and need no set-up."""

from gateway.cli.embedded.install import binaries
from gateway.cli.embedded.postgres import Postgres
from gateway.cli.embedded.process import StartError
from gateway.cli.embedded.valkey import Valkey

__all__ = ["Postgres", "StartError", "Valkey", "binaries"]
