"""The domain of Inbox Gateway."""
