"""Everything kept in Postgres."""
