"""The named statements of `sql/statements/`."""

import re
from importlib.resources import files

SQL = files("inbox_sql")


def statements(topic: str) -> dict[str, str]:
    text = (SQL / "statements" / f"{topic}.sql").read_text(encoding="utf-8")
    _, *parts = re.split(r"^-- name: (\w+)\n", text, flags=re.MULTILINE)
    return dict(zip(parts[::2], parts[1::2], strict=True))
