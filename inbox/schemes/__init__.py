"""How each provider authenticates a request, and how it says which events are in it."""

from inbox.schemes.build import build_scheme
from inbox.schemes.presets import preset_signature_headers, provider_names

__all__ = ["build_scheme", "preset_signature_headers", "provider_names"]
