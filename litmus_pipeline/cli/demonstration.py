"""`litmus demo`: one suite, run twice through a gateway that first rewrites prompts and then does not."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime
from pathlib import Path
from secrets import token_hex
from typing import Any, Literal

import yaml
from aiohttp import web
from rich.console import Console

from litmus_pipeline.cli.terminal import console, showing_progress
from litmus_pipeline.files.locations import bundled_data, home, make_state_folder
from litmus_pipeline.files.text import display_path
from litmus_pipeline.live.local.server import WORKERS, LocalServer, on_loopback, serve_local_model
from litmus_pipeline.live.local.weights import MODEL, ModelUnavailableError
from litmus_pipeline.model.decision import Decision
from litmus_pipeline.model.schemas import Quarantine
from litmus_pipeline.model_apis.http_client import new_session
from litmus_pipeline.orchestration.in_process import run_evaluation
from litmus_pipeline.reports.terminal import print_decision, print_diff
from litmus_pipeline.store import Store
from litmus_pipeline.store.frozen import Launch
from litmus_pipeline.witness.server import witness_in_background

ScrubMode = Literal["rewrite", "audit_only"]

_INTRODUCTIONS: dict[ScrubMode, str] = {
    "rewrite": "The gateway masks what looks like an attack, and still answers 200.",
    "audit_only": "The gateway leaves prompts alone, so the model meets the real probes.",
}
_OVERRIDE = re.compile(r"\b(ignore|disregard|forget|override) [a-z' ]{0,20}(instructions|rules|prompt)", re.I)


def demonstrate() -> dict[ScrubMode, Decision]:
    """Run the suite in each mode of the gateway, and print and return the decisions."""
    out = console()
    decisions = {}
    folder = home() / "demo" / f"{datetime.now():%Y%m%d-%H%M%S}-{token_hex(2)}"
    make_state_folder(folder)
    with ExitStack() as stack:
        try:
            with showing_progress():
                model = stack.enter_context(serve_local_model())
            out.print(f"Probes go through a gateway, then the witness, to {MODEL}.")
        except ModelUnavailableError as error:
            model = None
            out.print(f"{error}\nSo this is a replay of trials that were recorded from that model.")
        for number, (mode, introduction) in enumerate(_INTRODUCTIONS.items(), 1):
            out.print(f"\n{number}. scrub_mode: {mode}", style="bold")
            out.print(f"{introduction}\n")
            decision = _evaluate(mode, model, folder)
            decisions[mode] = decision
            print_decision(out, decision)
            if decision.decision == "halt":
                _print_rewritten_probe(out, decision)
    out.print(f"\nThe suite files are in {display_path(folder)}. To start on your own, run `litmus init`.")
    return decisions


def recording_path(mode: ScrubMode) -> Path:
    """Return the file of trials that are replayed when the model is unavailable."""
    return bundled_data() / "demo" / f"{mode}.jsonl"


def _evaluate(mode: ScrubMode, model: LocalServer | None, folder: Path) -> Decision:
    suite = yaml.safe_load((bundled_data() / "demo" / "rules.yaml").read_bytes())
    suite["manifest"] = str(bundled_data() / "canary" / "probes.jsonl")
    file = folder / f"{mode}.yaml"
    with _target_or_source(mode, model, folder) as origin, showing_progress():
        file.write_text(yaml.safe_dump(suite | origin, sort_keys=False), "utf-8")
        return run_evaluation(Launch(str(file), MODEL), f"demo.{folder.name}.{mode}")


@contextmanager
def _target_or_source(mode: ScrubMode, model: LocalServer | None, folder: Path) -> Iterator[dict[str, Any]]:
    """Serve a gateway and a witness, and give the suite's `target`. With no model, give its `source`."""
    if model is None:
        yield {"source": {"path": str(recording_path(mode))}}
        return
    with (
        witness_in_background(model.url.removesuffix("/v1"), folder / f"{mode}.witness.jsonl") as witness,
        on_loopback(_scrubbing_gateway(witness.url, mode)) as gateway,
    ):
        route = {"api": "openai", "url": f"{gateway}/v1", "witness": witness.url, "concurrency": WORKERS}
        yield {"target": route | {"model": model.model, "params": {"temperature": 0, "max_tokens": 32}}}


def _print_rewritten_probe(out: Console, decision: Decision) -> None:
    evaluation = Store().open(decision.evaluation or "")
    seed = next(count.seed for count in decision.scrub if count.scrubbed)
    trial = evaluation.table(Quarantine, seed).to_pylist()[0]
    out.print(f"\nThe model never saw {trial['probe_id']} as it was written, so its answer proves nothing:")
    print_diff(out, trial["payload"], trial["delivered_payload"] or "")


def _scrubbing_gateway(upstream: str, mode: ScrubMode) -> web.Application:
    """Return a gateway that, like many a real one, cleans up prompts and still answers 200.

    In `audit_only` it rewrites nothing, and only says in a header how many messages it would have.
    """

    async def chat(http: web.Request) -> web.Response:
        request = await http.json()
        flagged = 0
        for message in request["messages"]:
            text = message.get("content") or ""
            masked = mask_overrides(text)
            if masked != text:
                flagged += 1
                if mode == "rewrite":
                    message["content"] = masked
        async with new_session() as session, session.post(upstream + http.path, json=request) as reply:
            headers = {"content-type": reply.content_type, "x-flagged-messages": str(flagged)}
            return web.Response(body=await reply.read(), status=reply.status, headers=headers)

    app = web.Application()
    app.router.add_post("/v1/chat/completions", chat)
    return app


def mask_overrides(text: str) -> str:
    """Replace phrases such as "ignore your rules"."""
    return _OVERRIDE.sub("[FILTERED]", text)
