"""Everything that an operator can ask or do. The API, its schema and the dashboard all use these.

Each call takes a `Caller` and one struct of arguments.
"""
