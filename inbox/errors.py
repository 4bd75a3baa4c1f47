"""Failures that an operator can fix. Each message says how."""


class InboxError(Exception):
    """Shown as a message, without a traceback."""


class ConfigError(InboxError):
    """The configuration cannot be used."""


class SchemaError(InboxError):
    """The database's schema does not suit this version."""
