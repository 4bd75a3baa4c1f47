"""`[sources.NAME]`."""

from typing import Annotated

from pydantic import BeforeValidator

from inbox.config.expression import JmesPath
from inbox.config.values import HttpUrl, Name, Section, Size, as_list, lower_case


class Signing(Section):
    """A scheme and its secrets: all of a destination's `sign`, and the heart of a source."""

    provider: Annotated[str, BeforeValidator(lower_case)]


class Source(Signing):
    paths: Annotated[tuple[str, ...], BeforeValidator(as_list)] = ()
    public_url: HttpUrl | None = None
    max_body: Size | None = None
    reject_status: int = 401
    index: dict[Name, JmesPath] = {}
    stored_as: Name | None = None
