"""Signing a statement in a DSSE envelope, and opening one. Keys are PEM, Ed25519 or P-256."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from cryptography.hazmat.primitives.serialization import load_pem_private_key, load_pem_public_key
from securesystemslib.dsse import Envelope
from securesystemslib.exceptions import Error, VerificationError
from securesystemslib.signer import CryptoSigner, Key, Signer, SSlibKey

from litmus_pipeline.files.json_text import parse_json
from litmus_pipeline.files.text import display_path, read_text
from litmus_pipeline.model.errors import InputError

_PAYLOAD_TYPE = "application/vnd.in-toto+json"
_KEY_BYTES = 1 << 20
_MAKING_KEYS = (
    "`openssl genpkey -algorithm ed25519 -out key.pem` makes a private key, and "
    "`openssl pkey -in key.pem -pubout -out key.pub` its public key."
)


def load_signer(path: Path) -> Signer:
    key = _load_key(path, lambda pem: load_pem_private_key(pem, None), "a private key without a passphrase")
    _check_algorithm(path, key.public_key())
    return CryptoSigner(key)


def load_public_key(path: Path) -> Key:
    key = _load_key(path, load_pem_public_key, "a public key")
    _check_algorithm(path, key)
    return SSlibKey.from_crypto(key)


def sign(statement: bytes, signer: Signer) -> bytes:
    """Return the envelope's JSON."""
    envelope = Envelope(statement, _PAYLOAD_TYPE, {})
    envelope.sign(signer)
    return json.dumps(envelope.to_dict()).encode() + b"\n"


def signed_statement(path: Path, key: Key) -> bytes | None:
    """Return the in-toto statement in an envelope's file, or None unless this key signed it."""
    envelope = _read_envelope(path)
    if envelope.payload_type != _PAYLOAD_TYPE:
        return None
    try:
        envelope.verify([key], threshold=1)
    except VerificationError:
        return None
    return envelope.payload


def is_envelope(path: Path) -> bool:
    try:
        _read_envelope(path)
    except InputError:
        return False
    return True


def _read_envelope(path: Path) -> Envelope:
    text = read_text(path)
    try:
        return Envelope.from_dict(parse_json(text, ""))
    except (Error, ValueError, LookupError, TypeError, AttributeError):
        raise InputError(
            f"{display_path(path)}: this is not a DSSE envelope. Name the file that `litmus attest` wrote."
        ) from None


def _load_key(path: Path, load: Callable[[bytes], Any], kind: str) -> Any:
    pem = read_text(path, limit=_KEY_BYTES).encode()
    try:
        return load(pem)
    except (ValueError, TypeError, UnsupportedAlgorithm):  # the error could quote the key
        raise InputError(f"{display_path(path)}: this is not {kind}, in PEM. {_MAKING_KEYS}") from None


def _check_algorithm(path: Path, key: object) -> None:
    is_p256 = isinstance(key, ec.EllipticCurvePublicKey) and isinstance(key.curve, ec.SECP256R1)
    if not (is_p256 or isinstance(key, ed25519.Ed25519PublicKey)):
        raise InputError(f"{display_path(path)}: this key is neither Ed25519 nor P-256. {_MAKING_KEYS}")
