"""What faces outward: the public endpoint, the admin API and the dashboard."""
