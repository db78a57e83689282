"""An agent's files are frozen with its evaluation, and a process never runs an old copy of one."""

import importlib
import os
import shutil
import sys
from pathlib import Path

import pytest

from litmus_pipeline.files.plugins import load_function
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.stages.manifest import start_evaluation
from litmus_pipeline.store import Store
from litmus_pipeline.store.frozen import Launch
from litmus_pipeline_tests.building import records, write_suite
from litmus_pipeline_tests.live.scripted import canary_probes

AGENT = """
import importlib, json, pathlib, sys
sys.path.append(str(pathlib.Path(__file__).with_name("src")))
import direct, from_src
from spaced import part
PROMPT = pathlib.Path(__file__).with_name("prompts").joinpath("main.txt").read_text()

def run(trial):
    from package.lazy import WORD, deep
    named = importlib.import_module("named")
    return [PROMPT, direct.WORD, direct.indirect.WORD, from_src.WORD, part.WORD, WORD, deep.WORD, named.WORD]
"""
FILES = {
    "prompts/main.txt": "old",
    "direct.py": "import indirect\nWORD = 'old'",
    "indirect.py": "WORD = 'old'",
    "src/from_src.py": "WORD = 'old'",
    "spaced/part.py": "WORD = 'old'",
    "package/lazy.py": "from . import deep\nWORD = 'old'",
    "package/deep.py": "WORD = 'old'",
    "named.py": "WORD = 'old'",
}


def write_agent(folder, word="old"):
    for name, text in (FILES | {"agent.py": AGENT, "package/__init__.py": "", "unused.py": ""}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text.replace("old", word))
    return folder


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    return write_agent(tmp_path / "suite")


def start(folder, name="e", files=("prompts/*.txt",)):
    target = {
        "api": "python",
        "function": "agent.py:run",
        "witness": "http://127.0.0.1:9",
        "files": list(files),
    }
    return start_evaluation(
        Store(), name, Launch(str(write_suite(folder, None, canary_probes(1), target=target)))
    )


def words(folder):
    return load_function("agent.py:run", folder)(None)


def edit(file):
    """Keeps its size and time, as an edit within the same second does for Python's cache."""
    before = file.stat()
    file.write_text(file.read_text().replace("old", "new"))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("name", FILES)
def test_an_edit_is_refused_and_a_new_evaluation_runs_it(folder, name):
    start(folder)
    assert set(words(folder)) == {"old"}
    edit(folder / name)
    with pytest.raises(InputError, match=f"{name} was edited"):
        start(folder)
    start(folder, "next")
    assert words(folder) == ["new" if each == name else "old" for each in FILES]


@pytest.mark.parametrize(
    ("code", "file"),
    [
        ("import_module(f'spaced.{name}')", "spaced/part.py"),
        ("import_module('spaced.' + name)", "spaced/part.py"),
        ("import_module('spaced.{}'.format(name))", "spaced/part.py"),
        ("import_module(name)", "named.py"),
        ("import_module(name='named')", "named.py"),
        ("import package", "package/deep.py"),
    ],
)
def test_a_computed_import_freezes_each_module_that_it_could_name(folder, code, file):
    (folder / "agent.py").write_text(f"from importlib import import_module\ndef run(name): {code}")
    (folder / "package/__init__.py").write_text("def load(name): return __import__(f'{__name__}.{name}')")
    start(folder)
    edit(folder / file)
    with pytest.raises(InputError, match=f"{file} was edited"):
        start(folder)


@pytest.mark.parametrize(
    "code",
    [
        "sys.path.append('app/lib'); import far",
        "sys.path.append(str(HERE / 'app' / 'lib')); import far",
        "import far, set_path",
        "import set_path, far",
        "runpy.run_path('app/lib/far.py')",
        "importlib.util.spec_from_file_location('any', HERE / 'app' / 'lib' / 'far.py')",
    ],
)
def test_a_module_that_is_reached_by_a_path_is_frozen(folder, code):
    (folder / "agent.py").write_text(f"def run(trial): {code}")
    (folder / "set_path.py").write_text("import sys; sys.path.append('./app/lib/')")
    (folder / "app/lib").mkdir(parents=True)
    for name in ("far", "unused"):
        (folder / f"app/lib/{name}.py").write_text("WORD = 'old'")
    start(folder)
    edit(folder / "app/lib/unused.py")
    start(folder)
    edit(folder / "app/lib/far.py")
    with pytest.raises(InputError, match=r"app/lib/far\.py was edited"):
        start(folder)


@pytest.mark.parametrize("files", ["prompts/*.txt", "prompts", "**/*.txt"])
def test_a_file_that_is_added_or_removed_is_a_change(folder, files):
    (folder / "prompts/spare.txt").touch()
    start(folder, files=[files])
    (folder / "prompts/extra.txt").touch()
    with pytest.raises(InputError, match=r"extra\.txt was added"):
        start(folder, files=[files])
    for name in ("extra", "spare"):
        (folder / f"prompts/{name}.txt").unlink()
    with pytest.raises(InputError, match=r"spare\.txt was removed"):
        start(folder, files=[files])


@pytest.mark.parametrize("pattern", ["promts/*.txt", ""])
def test_a_glob_that_matches_nothing_is_refused(folder, pattern):
    with pytest.raises(InputError, match=r"`target\.files`: .* matches no file"):
        start(folder, files=["prompts/*.txt", pattern])
    assert Store().names() == []


def test_other_files_may_change_and_the_folder_may_move(folder):
    start(folder)
    (folder / "unused.py").write_text("WORD = 'new'")
    start(shutil.move(folder, folder.with_name("moved")))


def test_what_running_leaves_in_the_folder_is_no_change(folder, monkeypatch):
    monkeypatch.setenv("LITMUS_STORE", str(folder / "store"))
    start(folder, files=["**"])
    words(folder)
    start(folder, files=["**"])


def test_two_suites_each_run_their_own_modules_of_the_same_name(folder):
    other = write_agent(folder.with_name("other"), "new")
    assert [set(words(each)) for each in (folder, other, folder)] == [{"old"}, {"new"}, {"old"}]


def test_a_module_that_the_caller_imported_before_an_edit_is_not_used(folder, monkeypatch):
    (folder / "agent.py").write_text("import early\ndef run(trial): return early.WORD")
    (folder / "early.py").write_text("WORD = 'old'")
    monkeypatch.syspath_prepend(folder)
    importlib.import_module("early")
    edit(folder / "early.py")
    assert words(folder) == "new"


def test_an_evaluation_of_format_1_resumes_though_it_froze_no_imports(folder):
    evaluation = start(folder, files=[])
    newer = ("format", "agent_files", "origins", "tested")
    older = {key: value for key, value in evaluation.document("evaluation").items() if key not in newer}
    evaluation.write_document("evaluation", older)
    start(folder, files=[])
    (folder / "agent.py").write_text(f"{AGENT}\n# edited")
    with pytest.raises(InputError, match=r"The code of agent\.py:run has changed"):
        start(folder, files=[])


def test_what_a_transform_imports_is_frozen_too(evaluation):
    scrub = {"preserving": {"*": ["mine.py:fold"]}}
    Path("mine.py").write_text("from folding import fold")
    Path("folding.py").write_text("fold = str.lower")
    evaluation(records(), scrub=scrub)
    Path("folding.py").write_text("fold = str.upper")
    with pytest.raises(InputError, match=r"The code of folding\.py has changed"):
        evaluation(records(), scrub=scrub)
