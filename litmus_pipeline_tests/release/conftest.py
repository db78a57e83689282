from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519

from litmus_pipeline_tests.building import records, run_stages, write_suite
from litmus_pipeline_tests.live.conftest import chain  # noqa: F401


def write_keys(name="key", key=None, encryption=None):
    key = key or ed25519.Ed25519PrivateKey.generate()
    pem = serialization.Encoding.PEM
    encryption = encryption or serialization.NoEncryption()
    Path(f"{name}.pem").write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, encryption))
    public = key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo)
    Path(f"{name}.pub").write_bytes(public)


@pytest.fixture
def build(tmp_path):
    """Evaluates the artifact `model.bin` as the candidate `c1`, by default to an admit named `e`."""
    Path("model.bin").write_text("weights")

    def run(trials=None, rows=None, name="e", launch=None, **keys):
        suite = write_suite(tmp_path, records() if trials is None else trials, rows, **keys)
        return run_stages(suite, name, **{"candidate": "c1", "artifact": "model.bin"} | (launch or {}))

    return run
