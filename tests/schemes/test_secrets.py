"""Rotation, re-signing, and keeping tokens out of the quarantine."""

import hmac
from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from inbox.config.source import Source
from inbox.schemes import build_scheme, preset_signature_headers
from inbox.schemes.base import Rejected, Verified
from tests.schemes.signers import NOW, public_pem, sample, signer, signing_source, with_headers
from tests.schemes.vectors import BY_NAME, make_scheme, request_of, scheme_of

ROTATING = [
    {"id": "old", "value": "one", "expires": datetime.fromtimestamp(NOW + 60, UTC)},
    {"id": "new", "value": "two"},
]


def resigned(scheme, request, now=NOW, secret_id=None):
    return with_headers(request, scheme.sign(request, now, secret_id=secret_id, message_id="key"))


def test_an_old_secret_works_until_it_expires():
    request = sample(make_scheme("core", secret="one"))
    rotating = make_scheme("core", secret=ROTATING)
    assert rotating.verify(request, NOW + 59).secret_id == "old"
    assert rotating.verify(request, NOW + 60).reason == "bad_signature"


def test_kid_picks_one_named_secret():
    digest = hmac.new(b"one", b"%d.{}" % NOW, "sha256").hexdigest()

    def accepted(header, secret=ROTATING):
        scheme = make_scheme("core", secret=secret)
        request = with_headers(sample(scheme, b"{}"), {b"core-signature": header.encode()})
        return isinstance(scheme.verify(request, NOW), Verified)

    assert accepted(digest) and accepted(f"junk kid=old,v1={digest}")
    assert not accepted(f"kid=new,v1={digest}") and not accepted(f"kid=other,v1={digest}")
    assert accepted(f"kid=other,v1={digest}", secret="one")


def test_default_ids_show_no_value_and_survive_a_new_secret_at_the_top(monkeypatch):
    monkeypatch.setenv("SOME_SECRET", "hunter3\n")
    secrets = [{"env": "SOME_SECRET"}, "hunter2"]
    before, after = (Source(provider="core", secret=s) for s in (secrets, ["hunter4", *secrets]))
    assert [(s.id, s.value) for s in before.secret] == [
        ("env:SOME_SECRET", "hunter3"),
        ("literal:1", "hunter2"),
    ]
    assert after.secret[1:] == before.secret
    assert "hunter" not in repr(after)


@pytest.mark.parametrize("provider", ["stripe", "core", "paddle", "pagerduty", "mux", "docusign"])
def test_a_list_header_is_signed_with_every_live_secret(provider):
    rotating = make_scheme(provider, secret=ROTATING)
    old, new = (make_scheme(provider, secret=value) for value in ("one", "two"))
    during, after = sample(rotating), sample(rotating, at=NOW + 60)
    assert isinstance(old.verify(during, NOW), Verified)
    assert isinstance(new.verify(during, NOW), Verified)
    assert isinstance(old.verify(after, NOW), Rejected)


@pytest.mark.parametrize("provider", ["github", "gitlab", "twilio"])
def test_a_single_header_is_signed_with_the_verifying_secret_or_else_the_newest(provider):
    scheme = make_scheme(provider, secret=ROTATING)
    for now, verified_by, expected in [
        (NOW, "old", "old"),
        (NOW + 60, "old", "new"),
        (NOW, "gone", "new"),
    ]:
        request = resigned(scheme, sample(scheme), now, verified_by)
        assert scheme.verify(request, NOW).secret_id == expected


def test_resigning_renews_the_older_signature_beside_it_but_never_adds_one():
    github = make_scheme("github", secret="s")
    request = sample(github, b"{}")
    assert b"x-hub-signature" not in dict(request.headers)
    renewed = resigned(github, with_headers(request, {b"x-hub-signature": b"sha1=00"}))
    expected = "sha1=" + hmac.new(b"s", b"{}", "sha1").hexdigest()
    assert dict(renewed.headers)[b"x-hub-signature"] == expected.encode()


@pytest.mark.parametrize("name", ["svix/unbranded-headers", "shopify/unprefixed-headers"])
def test_resigning_keeps_the_header_names_that_the_sender_used(name):
    scheme, request = scheme_of(BY_NAME[name]), request_of(BY_NAME[name])
    later = resigned(scheme, replace(request, body=b"changed"), NOW + 9999)
    assert dict(later.headers).keys() == dict(request.headers).keys()
    assert isinstance(scheme.verify(later, NOW + 9999), Verified)


def test_the_message_id_becomes_the_signed_id_once_the_incoming_headers_are_stripped():
    scheme = signer("standard-webhooks")
    stripped = with_headers(sample(scheme), dict.fromkeys(scheme.signature_headers))
    assert scheme.verify(resigned(scheme, stripped), NOW).events[0].id == "key"
    assert preset_signature_headers()["standard-webhooks"] == scheme.signature_headers


def test_a_public_key_alone_cannot_sign():
    scheme = make_scheme("standard-webhooks", secret=public_pem("ed25519"))
    assert not scheme.resigns and scheme.signature_expires
    with pytest.raises(ValueError, match="private key"):
        sample(scheme)


def test_an_endpoint_id_rules_out_the_signature_that_does_not_cover_it():
    vector = BY_NAME["standard-webhooks/v1a-ed25519"]
    verdict = scheme_of(vector, endpoint_id="ep_1").verify(request_of(vector), vector["now"])
    assert isinstance(verdict, Rejected)


def test_a_forger_cannot_choose_how_many_public_key_checks_are_made(monkeypatch):
    vector = BY_NAME["standard-webhooks/v1a-ed25519"]
    tries = []
    monkeypatch.setattr(
        "inbox.schemes.public_keys.AsymmetricKey.verifies", lambda *_: tries.append(1)
    )
    many = {b"webhook-signature": b" ".join([b"v1a," + b"A" * 86 + b"=="] * 100)}
    assert (
        scheme_of(vector).verify(with_headers(request_of(vector), many), NOW).reason
        == "bad_signature"
    )
    assert len(tries) == 4


def test_another_key_encoding_can_be_tried():
    request = sample(make_scheme("github", secret="abc"))
    source = Source(provider="github", secret=b"abc".hex())
    assert isinstance(build_scheme(source).verify(request, NOW), Rejected)
    assert isinstance(build_scheme(source, key_encoding="hex").verify(request, NOW), Verified)


@pytest.mark.parametrize(
    ("provider", "mistake"),
    [
        *((name, {"secret": "user:wrong"}) for name in ("gitlab", "telegram", "postmark")),
        ("google-pubsub", {"service_account": "wrong@example.com"}),
    ],
)
def test_a_concealed_token_can_be_recovered_but_never_presented(provider, mistake):
    right, wrong = signer(provider), make_scheme(**signing_source(provider) | mistake)
    request = sample(right)
    [header] = right.credential_headers
    kept = wrong.conceal(request)

    assert dict(request.headers)[header][-12:] not in dict(kept.headers)[header]
    assert isinstance(wrong.verify_concealed(kept, NOW), Rejected)
    assert isinstance(right.verify_concealed(kept, NOW), Verified)
    assert isinstance(right.verify(kept, NOW), Rejected)
    assert isinstance(right.verify_concealed(right.conceal(kept), NOW), Rejected)


@pytest.mark.parametrize("name", ["meta/verification", "aws-sns/subscription-confirmation"])
def test_a_handshakes_token_is_not_kept(name):
    request = request_of(BY_NAME[name])
    kept = scheme_of(BY_NAME[name]).conceal(request)
    token = (
        request.query.partition(b"verify_token=")[2] or request.body.split(b'"Token": "')[1][:20]
    )
    assert token not in kept.query + kept.body
