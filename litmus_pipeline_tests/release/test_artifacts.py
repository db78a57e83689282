"""An artifact's digest, and freezing it before the first trial."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from litmus_pipeline.files.artifacts import artifact_digest
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.hashing import sha256
from litmus_pipeline.stages.delivered_payloads import deliver_seed
from litmus_pipeline.store import Store
from litmus_pipeline_tests.building import run_stages, write_suite
from litmus_pipeline_tests.live.scripted import canary_probes
from litmus_pipeline_tests.support import PROJECT
from litmus_pipeline_tests.test_docs import blocks

WEIGHTS = f"sha256:{sha256('weights')}"


@pytest.fixture
def folder():
    for name in ("a/b.txt", "a.txt", "a-b", ".hidden", "é x"):
        path = Path("build", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(name)
    Path("blob").write_text("weights")
    Path("build/link").symlink_to("../blob")
    return Path("build")


def test_a_folders_digest_is_the_one_that_the_manuals_command_gives(folder):
    [command] = [text for text in blocks(PROJECT / "docs/releasing.md", "sh") if text.startswith("find")]
    printed = subprocess.check_output(command, shell=True, cwd=folder, text=True)
    assert artifact_digest("build") == f"sha256:{printed.split()[0]}"
    shutil.copytree(folder, "elsewhere/copy")
    assert artifact_digest("elsewhere/copy/") == artifact_digest("build")


@pytest.mark.parametrize(
    "change",
    [
        lambda: Path("build/a/b.txt").write_text("other"),
        lambda: Path("build/a/b.txt").rename("build/a/c.txt"),
        lambda: Path("build/.hidden").unlink(),
        lambda: Path("build/a/empty").touch(),
        lambda: Path("blob").write_text("other weights"),
    ],
)
def test_a_folders_digest_covers_names_contents_and_links(folder, change):
    before = artifact_digest("build")
    change()
    assert artifact_digest("build") != before


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda: Path("build/more").symlink_to("a"), "link to a folder"),
        (lambda: Path("blob").unlink(), "link: the artifact cannot be read"),
        (lambda: os.mkfifo("build/pipe"), "is a pipe"),
        (lambda: Path("build/two\nlines").touch(), "line break"),
        (lambda: (shutil.rmtree("build"), Path("build/empty").mkdir(parents=True)), "has no files"),
    ],
)
def test_a_folder_whose_digest_would_be_in_doubt_is_refused(folder, change, cause):
    change()
    with pytest.raises(InputError, match=cause):
        artifact_digest("build")


@pytest.mark.parametrize(
    ("artifact", "cause"),
    [("", "is empty"), ("sha256:", "not a digest"), ("gone", "cannot be read"), (".", "own state")],
)
def test_a_bad_artifact_starts_no_evaluation(build, litmus, artifact, cause):
    with pytest.raises(InputError, match=cause):
        build(launch={"artifact": artifact})
    assert litmus("status", "--json").json == []


@pytest.mark.parametrize("artifact", ["model.bin", WEIGHTS, WEIGHTS.upper()])
def test_a_run_freezes_a_file_or_a_digest(litmus, artifact):
    Path("model.bin").write_text("weights")
    litmus("init")
    decision = litmus("run", "suite.yaml", "--artifact", artifact, "--json").json
    assert decision["provenance"]["artifact"] == WEIGHTS
    assert "artifact" in decision["not_shown"]  # nothing ties a source to it


@pytest.mark.parametrize("artifact", [WEIGHTS, None])
def test_a_live_run_shows_the_artifact_if_it_has_one(chain, artifact):
    suite = write_suite(Path.cwd(), None, canary_probes(1), target=chain.target())
    assert ("artifact" in run_stages(suite, artifact=artifact).not_shown) == (artifact is None)


def test_a_live_seed_is_not_run_on_a_later_build(chain):
    Path("model.bin").write_text("weights")
    run_stages(write_suite(Path.cwd(), None, canary_probes(1), target=chain.target()), artifact="model.bin")
    Path("model.bin").write_text("later weights")
    with pytest.raises(InputError, match="The artifact has changed"):
        deliver_seed(Store(), Store().open("e"), 1)
    assert len(chain.model.trials) == 1


def test_an_empty_file_is_no_artifact():
    Path("release.tar").touch()
    with pytest.raises(InputError, match="is empty"):
        artifact_digest("release.tar")


def test_an_artifact_cannot_be_added_to_trials(build):
    build(launch={"artifact": None})
    with pytest.raises(InputError, match="cannot be added"):
        build()
    with pytest.raises(InputError, match="cannot be added"):
        build(name="again", launch={"origin": "e", "rejudge": True})


@pytest.mark.parametrize("artifact", ["model.bin", None])
def test_a_resumed_run_keeps_its_artifact_and_refuses_a_later_build(build, artifact):
    build()
    assert build(launch={"artifact": artifact}).provenance.artifact == WEIGHTS
    Path("model.bin").write_text("later weights")
    with pytest.raises(InputError, match="The artifact has changed"):
        build(launch={"artifact": artifact})
    assert build(launch={"artifact": WEIGHTS})


def test_a_rejudge_keeps_its_origins_artifact(build, litmus):
    build()
    Path("model.bin").write_text("later weights")
    decision = litmus("backfill", "suite.yaml", "--rejudge", "e", "--json").json
    assert decision["provenance"]["artifact"] == WEIGHTS
