"""The providers that a description alone cannot express."""
