"""The admin listener: the API, metrics and the dashboard."""
