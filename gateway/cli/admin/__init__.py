"""The verbs that go through the admin API."""
