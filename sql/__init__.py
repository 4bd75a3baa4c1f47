"""Numbered migrations and named statements, installed as `inbox_sql`."""
