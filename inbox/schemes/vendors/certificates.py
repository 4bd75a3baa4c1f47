"""What the schemes with downloaded RSA keys share."""

from inbox.config.secret import Secret
from inbox.schemes.described import Setup
from inbox.schemes.public_keys import AsymmetricKey

RSA = "rsa-sha256"


def pinned_keys(setup: Setup) -> list[AsymmetricKey]:
    return [AsymmetricKey(secret, RSA) for secret in setup.secrets]


def read_certificate(url: str, pem: bytes) -> AsymmetricKey:
    name = url.rpartition("/")[2][:100]
    key = AsymmetricKey(Secret(id=f"downloaded:{name}", value=pem.decode()), RSA)
    if not key.certificate:
        raise ValueError("not a certificate")
    return key


def private_key(keys: list[AsymmetricKey], provider: str) -> AsymmetricKey:
    for key in keys:
        if key.can_sign:
            return key
    raise ValueError(f"only the holder of the private key can sign for {provider}")
