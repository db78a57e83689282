import pytest

from litmus_pipeline.model.errors import StoreError
from litmus_pipeline.reports.webhook import announce, announce_failure, is_owed_to_webhook
from litmus_pipeline.store import Store
from litmus_pipeline.store.folder import Folder
from litmus_pipeline_tests.building import probes, records, run_stages, write_suite
from litmus_pipeline_tests.orchestration.deployment import free_port
from litmus_pipeline_tests.orchestration.webhook import NOTIFY


def test_each_decision_is_sent_once_with_no_payload(tmp_path, hook):
    for trials in (records(), records(seed=1, failed=1), records(seed=2, scrubbed=2)):
        for _ in range(2):
            assert announce(Store(), run_stages(write_suite(tmp_path, trials, notify=NOTIFY)))

    assert hook.headlines() == ["ADMIT e", "BLOCK e", "HALT e"]
    assert "override" in hook.texts[2]
    assert not any("CANARY" in text or "[removed]" in text for text in hook.texts)


def test_a_message_ends_with_a_link_to_the_viewer(tmp_path, hook, monkeypatch):
    monkeypatch.setenv("LITMUS_VIEW_URL", "https://litmus.example.test/")
    announce(Store(), run_stages(write_suite(tmp_path, records(failed=1), notify=NOTIFY)))
    assert hook.texts[0].endswith("\nhttps://litmus.example.test/evaluations/e")


@pytest.mark.parametrize("may_delete", [True, False])
def test_the_last_message_is_the_last_event(tmp_path, hook, monkeypatch, may_delete):
    admit = run_stages(write_suite(tmp_path, records(), notify=NOTIFY))

    def deny(*_):
        raise StoreError("Denied.")

    if not may_delete:
        monkeypatch.setattr(Folder, "remove", deny)
    hook.status = 500
    assert not announce(Store(), admit)
    hook.status = 200
    for _ in range(2):
        assert is_owed_to_webhook(Store(), Store().open("e"))
        assert all(announce(Store(), admit) for _ in range(2))
        assert not is_owed_to_webhook(Store(), Store().open("e"))
        assert all(announce_failure(Store(), "e") for _ in range(2))
    assert hook.headlines() == ["ADMIT e", "NO DECISION e"] * 2


def test_names_cannot_mention_or_link(tmp_path, hook):
    suite = write_suite(tmp_path, records(failed=1), probes(adversarial_class="<!channel>"), notify=NOTIFY)
    announce(Store(), run_stages(suite, candidate="<x|y>\nADMIT"))
    assert "&lt;!channel&gt;" in hook.texts[0]
    assert "<" not in hook.texts[0]
    assert "\nADMIT" not in hook.texts[0]


@pytest.mark.parametrize("url", ["", "file:///SECRET", "http://127.0.0.1:{port}/SECRET", "http://[/SECRET"])
def test_a_url_that_does_not_work_is_reported_but_never_shown(tmp_path, monkeypatch, caplog, url):
    monkeypatch.setenv("HOOK", url.format(port=free_port()))
    assert not announce(Store(), run_stages(write_suite(tmp_path, records(), notify=NOTIFY)))
    assert "HOOK" in caplog.text
    assert "SECRET" not in caplog.text


def test_the_command_line_tells_of_a_halt_once_and_a_dead_webhook_changes_nothing(tmp_path, litmus, hook):
    assert litmus("run", write_suite(tmp_path, records(scrubbed=2), notify=NOTIFY), "--name", "e").code == 3
    assert hook.headlines() == ["HALT e"]

    hook.status = 500
    admitted = litmus("run", write_suite(tmp_path, records(), notify=NOTIFY))
    assert admitted.code == 0
    assert "answered 500" in admitted.err


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
def test_a_redirect_is_no_delivery(tmp_path, hook, caplog, status):
    decision = run_stages(write_suite(tmp_path, records(), notify=NOTIFY))
    hook.status = status
    assert not announce(Store(), decision)
    assert f"answered {status}. A redirect is no delivery" in caplog.text
    hook.status = 200
    assert announce(Store(), decision)
    assert hook.headlines() == ["ADMIT e"]
