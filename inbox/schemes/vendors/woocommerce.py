"""WooCommerce HTML-decodes its stored secret before it signs."""

import dataclasses
import re

from inbox.schemes.described import Setup
from inbox.schemes.signed import SignedScheme

_ENTITIES = {"&amp;": "&", "&lt;": "<", "&gt;": ">", "&quot;": '"', "&#039;": "'", "&#39;": "'"}
_ENTITY = re.compile("|".join(_ENTITIES))


class WooCommerce(SignedScheme):
    def __init__(self, setup: Setup) -> None:
        # A secret that contains an entity may have been copied before or after the decoding.
        decoded = tuple(
            secret.model_copy(
                update={"value": _ENTITY.sub(lambda m: _ENTITIES[m[0]], secret.value)}
            )
            for secret in setup.secrets
            if _ENTITY.search(secret.value)
        )
        super().__init__(dataclasses.replace(setup, secrets=setup.secrets + decoded))
