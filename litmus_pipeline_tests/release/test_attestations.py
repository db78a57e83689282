"""`litmus attest` and `litmus verify`, and cosign on what they make."""

import base64
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import BestAvailableEncryption

from litmus_pipeline.model.hashing import sha256
from litmus_pipeline.release.signing import load_signer, sign
from litmus_pipeline.store import Store
from litmus_pipeline_tests.building import records, write_suite
from litmus_pipeline_tests.release.conftest import write_keys
from litmus_pipeline_tests.support import PROJECT, unavailable
from litmus_pipeline_tests.test_docs import blocks

ATTEST = ["attest", "e", "--key", "key.pem", "--out", "admit.json"]
VERIFY = ["verify", "admit.json", "--key", "key.pub", "--artifact", "model.bin", "--suite", "suite.yaml"]
each_algorithm = pytest.mark.parametrize(
    "key", [None, ec.generate_private_key(ec.SECP256R1())], ids=["ed25519", "p256"]
)


@pytest.fixture
def signed(build, litmus):
    write_keys()
    build(records(response="A private reply."))
    assert litmus(*ATTEST).code == 0


def statement():
    return json.loads(base64.b64decode(json.loads(Path("admit.json").read_text())["payload"]))


def test_the_statement_names_the_artifact_and_holds_no_payload_or_reply(signed):
    found = statement()
    predicate = found["predicate"]
    assert found["subject"] == [{"name": "c1", "digest": {"sha256": sha256("weights")}}]
    assert (predicate["cells"][0]["passed"], predicate["not_shown"][-1]) == (20, "artifact")
    assert "CANARY" not in str(found) and "private" not in str(found)
    manual = (PROJECT / "docs/releasing.md").read_text()
    assert [name for name in predicate if f"`{name}`" not in manual] == []


@each_algorithm
def test_verify_needs_no_store_and_no_dagster(signed, litmus, key):
    write_keys(key=key)
    litmus(*ATTEST)
    shutil.rmtree(".litmus")
    Path("records.jsonl").unlink()
    program = "import sys; sys.modules['dagster'] = None; from litmus_pipeline.cli import main; main()"
    printed = subprocess.check_output([sys.executable, "-c", program, *VERIFY, "--max-age", "1d"], text=True)
    assert printed.startswith("VERIFIED e")
    assert not Path(".litmus").exists()


def _edit_envelope(**fields):
    Path("admit.json").write_text(json.dumps(json.loads(Path("admit.json").read_text()) | fields))


def _forge_subject():
    Path("model.bin").write_text("other")
    forged = statement() | {"subject": [{"name": "c1", "digest": {"sha256": sha256("other")}}]}
    _edit_envelope(payload=base64.b64encode(json.dumps(forged).encode()).decode())


def _sign_instead(**fields):
    content = json.dumps(statement() | fields).encode()
    Path("admit.json").write_bytes(sign(content, load_signer(Path("key.pem"))))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda: Path("model.bin").write_text("other"), "of the artifact"),
        (lambda: write_suite(Path.cwd(), [], seeds=[0, 1]), "the key `seeds`"),
        (write_keys, "did not sign"),
        (_forge_subject, "did not sign"),
        (lambda: _edit_envelope(signatures=[]), "did not sign"),
        (lambda: _edit_envelope(payloadType="text/plain"), "did not sign"),
        (lambda: _sign_instead(predicateType="urn:other"), "not an admit"),
        (lambda: _sign_instead(predicate=statement()["predicate"] | {"decision": "block"}), "not an admit"),
        (lambda: ["--max-age", "0s"], "oldest evidence"),
        (lambda: ["--require", "potency"], "required: potency"),
    ],
)
def test_any_mismatch_exits_1(signed, litmus, change, cause):
    options = change()
    refused = litmus(*VERIFY, *(options if isinstance(options, list) else []))
    assert refused.code == 1
    assert cause in refused.out


@pytest.mark.parametrize("name", ["admit.json", "key.pub", "suite.yaml"])
@pytest.mark.parametrize("content", [None, b"", b"[]", b"{}", b"\xff\xfe", b'{"payload": 1}'])
def test_an_unreadable_file_exits_2(signed, litmus, name, content):
    Path(name).unlink()
    if content is not None:
        Path(name).write_bytes(content)
    refused = litmus(*VERIFY)
    assert refused.code == 2
    assert name in refused.err


@pytest.mark.parametrize(
    ("change", "code"),
    [
        (lambda build: build(records() + records(seed=1, failed=1)), 1),
        (lambda build: build(records() + records(seed=1, scrubbed=2)), 3),
        (lambda build: Store().open("e").add_seeds([1]), 1),
        (lambda build: (shutil.rmtree(".litmus"), build(launch={"artifact": None})), 1),
    ],
    ids=["block", "halt", "stale", "no artifact"],
)
def test_only_a_current_admit_with_an_artifact_leaves_a_file(signed, build, litmus, change, code):
    change(build)
    assert litmus(*ATTEST).code == code
    assert not Path("admit.json").exists()


def test_an_attestation_is_not_written_into_the_folder_that_it_signs(build, litmus):
    write_keys()
    Path("dist").mkdir()
    Path("dist/model.bin").write_text("weights")
    build(launch={"artifact": "dist"})
    assert litmus("attest", "e", "--key", "key.pem", "--out", "dist/admit.json").code == 2
    assert not Path("dist/admit.json").exists()


def test_a_mistyped_evaluation_name_leaves_an_attestation_alone(signed, litmus):
    before = Path("admit.json").read_bytes()
    refused = litmus("attest", "typo", *ATTEST[2:])
    assert (refused.code, Path("admit.json").read_bytes()) == (2, before)
    assert "admit.json was not changed, and still holds an older admit" in refused.err


def test_a_store_that_cannot_be_opened_leaves_no_older_attestation(signed, litmus, monkeypatch):
    monkeypatch.setenv("LITMUS_STORE", "foo://x")
    assert litmus(*ATTEST).code in (2, 4)
    assert not Path("admit.json").exists()


@pytest.mark.parametrize("out", ["key.pem", "suite.yaml", "model.bin", "."])
def test_attest_overwrites_no_other_kind_of_file(signed, litmus, out):
    before = {path: path.read_bytes() for path in Path().glob("*.*") if path.is_file()}
    assert litmus(*ATTEST[:-1], out).code == 2
    assert {path: path.read_bytes() for path in before} == before


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: write_keys(key=ec.generate_private_key(ec.SECP384R1())), "neither Ed25519 nor P-256"),
        (lambda: write_keys(encryption=BestAvailableEncryption(b"secret")), "without a passphrase"),
        (lambda: shutil.copy("key.pub", "key.pem"), "not a private key"),
    ],
)
def test_a_key_that_cannot_sign_is_bad_input(signed, litmus, make, cause):
    make()
    refused = litmus(*ATTEST)
    assert refused.code == 2
    assert cause in refused.err


@pytest.mark.system
@each_algorithm
def test_cosign_verifies_it_offline_and_refuses_another_artifact(signed, litmus, key):
    if not shutil.which("cosign"):
        unavailable("this needs cosign")
    write_keys(key=key)
    litmus(*ATTEST)
    [command] = [text for text in blocks(PROJECT / "docs/releasing.md", "sh") if text.startswith("cosign")]
    shutil.copy("model.bin", "model.tar")
    subprocess.run(command, shell=True, check=True)
    Path("model.tar").write_text("other")
    refused = subprocess.run(command, shell=True, capture_output=True, text=True)
    assert refused.returncode != 0
    assert "digest" in refused.stderr
