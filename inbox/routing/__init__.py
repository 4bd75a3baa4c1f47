"""Which destinations an event is owed to, and what each is sent."""
