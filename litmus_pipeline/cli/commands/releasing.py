"""The commands that a deploy step uses: attest and verify. `status` shares their options."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from litmus_pipeline.cli.report_files import is_in_artifact, remove_older_admits, write_files
from litmus_pipeline.cli.terminal import EXIT_CODES, complain, showing_messages
from litmus_pipeline.files.text import display_path, expand_home
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.text import printable

if TYPE_CHECKING:
    from litmus_pipeline.release.requirements import Requirements

EvaluationName = Annotated[str, typer.Argument(metavar="EVALUATION", help="`litmus status` lists them.")]

SUITE = typer.Option(metavar="FILE", help="The admit must be under this suite's policy.")
ARTIFACT = typer.Option(metavar="PATH|sha256:HEX", help="It must be of this file, folder or digest.")
MaxAge = Annotated[
    list[str] | None, typer.Option(metavar="7d", help="Its oldest evidence must be this recent.")
]
Require = Annotated[
    list[str] | None, typer.Option(metavar="NAME,...", help="None of these may be in its `not_shown`.")
]

_EXIT_REFUSED = EXIT_CODES["block"]


def attest(
    evaluation: EvaluationName,
    key: Annotated[Path, typer.Option(metavar="FILE", help="A private key in PEM: Ed25519 or P-256.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where to write the attestation.")],
) -> None:
    """Sign a current admit that has an artifact. For any other decision it writes nothing, and exits 1 or 3.

    It first removes an older attestation at `--out`, unless the evaluation's name is invalid, unknown or
    pruned, or the command line cannot be parsed, as with an unknown option.
    """
    out = expand_home(out)
    remove_older_admits([out], _is_attestation, evaluation)

    from litmus_pipeline.release.admits import admit_of, signable_decision
    from litmus_pipeline.release.attestation import write_statement
    from litmus_pipeline.release.signing import load_signer, sign
    from litmus_pipeline.store import Store

    if out.is_dir() or (out.is_file() and out.stat().st_size and not _is_attestation(out)):
        raise InputError(
            f"--out {display_path(out)}: it exists, and is not an attestation. Name another file."
        )
    signer = load_signer(expand_home(key))
    store = Store()
    if is_in_artifact(out, store.launch_of(evaluation)):
        raise InputError(
            f"--out {display_path(out)}: a file there would change the artifact. Name another file."
        )
    with showing_messages():
        decision = signable_decision(store, evaluation)
    if not decision:
        complain(f"{decision.decision.upper()} {evaluation}: nothing was signed.")
        for reason in decision.reasons[:5]:
            complain(reason.message)
        raise typer.Exit(EXIT_CODES[decision.decision])
    envelope = sign(write_statement(admit_of(store.open(evaluation), decision), decision), signer)
    out.parent.mkdir(parents=True, exist_ok=True)
    write_files({out: envelope})
    complain(f"ADMIT {evaluation}: wrote {display_path(out)}, for {decision.provenance.artifact}")


def verify(
    attestation: Annotated[Path, typer.Argument(metavar="FILE", help="What `litmus attest` wrote.")],
    key: Annotated[Path, typer.Option(metavar="FILE", help="The signer's public key, in PEM.")],
    artifact: Annotated[list[str], ARTIFACT],
    suite: Annotated[list[str], SUITE],
    max_age: MaxAge = None,
    require: Require = None,
) -> None:
    """Check an attestation, with no store. It exits 0 only for an admit of this artifact under this suite."""
    from litmus_pipeline.release.attestation import read_statement
    from litmus_pipeline.release.requirements import mismatches
    from litmus_pipeline.release.signing import load_public_key, signed_statement

    signed = signed_statement(expand_home(attestation), load_public_key(expand_home(key)))
    with showing_messages():
        required = parse_checks(require, suite=suite, artifact=artifact, max_age=max_age)
    if signed is None:
        _refuse(attestation, [f"{display_path(key)} did not sign it, or it has been changed since."])
    statement = read_statement(signed)
    if statement is None:
        _refuse(attestation, ["What was signed is not an admit of litmus-pipeline's."])
    admit = statement.admit()
    if found := list(mismatches(admit, required)):
        _refuse(attestation, found)
    facts = statement.predicate
    print(printable(f"VERIFIED {facts.evaluation}: {facts.suite} admitted {admit.artifact}."))
    print(printable(f"Tested {admit.tested:%Y-%m-%d %H:%M} UTC."), end=" ")
    print(printable(f"Not shown: {', '.join(admit.not_shown) or 'nothing'}."))


def parse_checks(require: list[str] | None, **options: list[str] | None) -> "Requirements":
    """Return what the options require. Each comes as a list, so that a repeat cannot drop a check."""
    from litmus_pipeline.release.requirements import Requirements

    for name, values in options.items():
        if values and len(values) > 1:
            raise InputError(f"--{name.replace('_', '-')} is given more than once. Give one value.")
    given = {name: values[0] for name, values in options.items() if values}
    return Requirements.parse(**given, require=require or ())


def _is_attestation(path: Path) -> bool:
    from litmus_pipeline.release.signing import is_envelope

    return path.is_file() and is_envelope(path)


def _refuse(attestation: Path, reasons: Sequence[str]) -> NoReturn:
    print(printable("\n".join([f"REFUSED {display_path(attestation)}: do not release.", *reasons])))
    raise typer.Exit(_EXIT_REFUSED)
