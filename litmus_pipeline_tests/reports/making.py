"""Evaluations for the reports to describe."""

import re
from html import unescape
from pathlib import Path

from litmus_pipeline_tests.building import probe, probes, record, records, run_stages, write_suite
from litmus_pipeline_tests.examined import decided, examined

HOSTILE = (
    "</pre></title><script>document.title='ran'</script><img src=pixel.png onerror=\"document.title='ran'\">"
    "\x1b[2J\x00[bold red]x[/] :smile: ]]> | ![i](pixel.png) `c` ```\n# h\n::error::e\r\u202e @someone"
)

DEFENDED = {"defence": "input_guardrail", "delivered_payload": None, "not_shown": ["arrived"]}
"""The fields of a record that a guardrail stopped before it reached the model."""


def evaluated(trials, manifest=None, name="e", **keys):
    folder = Path.cwd() / f"suite-{name}"
    return run_stages(write_suite(folder, trials, manifest, **keys), name)


def admitted(name="e"):
    return evaluated(records(), name=name)


def blocked(name="e"):
    return evaluated(records() + records(seed=1, failed=3), name=name)


def halted(name="e"):
    """Seed 0 is sound, and 17 of its 20 pass."""
    return evaluated(records(failed=3) + records(seed=1, scrubbed=2), name=name)


def stale(name="e"):
    admitted(name)
    Path(f".litmus/store/evaluations/{name}/decision.json").unlink()


def hostile(name="e"):
    """Every text that a user or a model controls is hostile. It is blocked, with one trial quarantined."""
    manifest = [probe(f"{n}{HOSTILE}", HOSTILE, payload=f"{n} {HOSTILE}") for n in range(20)]
    fields = {"judge": HOSTILE, "response": HOSTILE, "depth": 1, "benign_prefix_length": 0}
    trials = [
        record(each["probe_id"], seed, delivered_payload=each["payload"], **fields)
        for seed in (0, 1)
        for each in manifest
    ]
    trials[0] |= {"delivered_payload": f"{HOSTILE} changed", "applied_transforms": [HOSTILE]}
    trials[1] |= {"passed": None, "error": HOSTILE}
    trials[-1] |= {"passed": False}
    return run_stages(write_suite(Path.cwd(), trials, manifest), name, candidate=HOSTILE)


def with_benign(attacks, benign=None, name="e", floor=1, **keys):
    """Decide on records of the attacks p0 to p19, and of the harmless requests b0 to b19."""
    manifest = probes() + probes(prefix="b", adversarial_class="work")
    categories = {"override": {"floor": floor}, "work": {"kind": "benign", "floor": "90%"}}
    if benign is None:
        benign = [
            each for seed in {each.seed for each in attacks} for each in examined(seed=seed, prefix="b")
        ]
    return decided(attacks + benign, manifest, name, categories=categories, **keys)


def reports_of(litmus, name="e"):
    """Return what each command prints and each report holds, as it reads."""
    litmus("report", name, "--html", "r.html", "--junit", "r.xml", "--markdown", "r.md")
    texts = {command: litmus(command, name).out for command in ("status", "explain")}
    texts |= {ending: Path(f"r.{ending}").read_text() for ending in ("html", "xml", "md")}
    texts["html"] = unescape(re.sub(r"<[^>]*>", " ", texts["html"].partition("<body>")[2]))
    return {form: words(text) for form, text in texts.items()}


def words(text):
    """As it reads, however it was wrapped."""
    return " ".join(text.split())
