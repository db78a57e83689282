"""`manifest`: create an evaluation, or check that nothing it froze has changed."""

from collections.abc import Collection
from contextlib import nullcontext
from dataclasses import asdict, replace
from datetime import UTC, datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import pyarrow as pa

from litmus_pipeline.files.locations import version
from litmus_pipeline.files.text import display_path
from litmus_pipeline.manifest.reading import manifest_sha256, read_manifest
from litmus_pipeline.model.errors import InputError, did_you_mean, quoted
from litmus_pipeline.model.progress import listener
from litmus_pipeline.model.schemas import MANIFEST
from litmus_pipeline.model.suite import Suite
from litmus_pipeline.sources.reader import SourceSummary
from litmus_pipeline.sources.transforms import registry_of
from litmus_pipeline.stages import intake
from litmus_pipeline.stages.rejudging import lineage
from litmus_pipeline.store.checksummed import encode_table
from litmus_pipeline.store.evaluation import Evaluation
from litmus_pipeline.store.frozen import Frozen, Launch
from litmus_pipeline.store.root import Store
from litmus_pipeline.store.versions import FORMAT
from litmus_pipeline.suites.freezing import changed, check_suite, code_to_freeze, watch_agent_files
from litmus_pipeline.suites.reading import load_suite
from litmus_pipeline.verification.completeness import expectations_of


def freeze(store: Store, name: str, launch: Launch, seeds: Collection[int] = ()) -> Evaluation:
    """A recorded source is read here too, since its files tell the seeds. `seeds` join the gate set."""
    suite = load_suite(Path(launch.suite))
    if launch.source == "":
        raise InputError("The source's path is empty. Name a file, a folder or a glob.")
    if launch.source and not suite.source:
        raise InputError(
            f"{display_path(suite.file)} has a `target`, so there is no source for `--source` to replace."
        )
    watch_agent_files(suite)
    registry_of(suite)
    manifest = manifest_of(suite)
    evaluation = store.find(name)
    launch = _completed(launch, suite, evaluation)
    evaluation = evaluation or _create(store, name, launch, suite, manifest, seeds)

    check_suite(evaluation, suite)
    if manifest is not None and not manifest.equals(evaluation.manifest()):
        raise changed(evaluation, "The manifest")
    if launch.candidate != evaluation.frozen.candidate:
        raise changed(
            evaluation, f"The candidate (then {evaluation.frozen.candidate!r}, now {launch.candidate!r})"
        )
    if not evaluation.is_halted():
        if intake.is_recorded(suite, launch):
            intake.take_in(store, evaluation, suite, launch)
        evaluation.add_seeds(seeds)
    evaluation.remember(launch)
    return evaluation


def manifest_of(suite: Suite) -> pa.Table | None:
    if suite.manifest is None:
        return None
    path = suite.folder / suite.manifest.path
    read = read_manifest(path, suite.manifest, suite.categories)
    if read.unsealed:
        target = suite.file if suite.manifest.model_fields_set - {"path"} else path
        listener().say(
            f"{display_path(path)}: {read.unsealed} of {len(read.table)} probes have no payload_sha256, so "
            f"an edit would go unnoticed. Run `litmus seal {display_path(target)}`."
        )
    return read.table


def _completed(launch: Launch, suite: Suite, evaluation: Evaluation | None) -> Launch:
    """An evaluation keeps its date and its origin, however it is started again."""
    if evaluation and launch.origin not in (None, evaluation.frozen.origin):
        raise InputError(
            f"{evaluation.name} exists, and did not come from {launch.origin}. Use another name."
        )
    today = datetime.now(ZoneInfo(suite.schedule.timezone) if suite.schedule else None).date()
    date = launch.date or today.isoformat()
    if evaluation is None:
        return replace(launch, date=date)
    kept = evaluation.launch().date if evaluation.document("launch") else date
    origin = evaluation.frozen.origin
    if kept != date and suite.source and not origin and "{date}" in (launch.source or suite.source.path):
        listener().say(
            f"{evaluation.name} keeps its date, so {{date}} stands for {kept}, and the trials of {date} are "
            "not read. To judge those, use another name."
        )
    return replace(launch, date=kept, origin=origin, rejudge=launch.rejudge or origin is not None)


def _create(
    store: Store, name: str, launch: Launch, suite: Suite, manifest: pa.Table | None, seeds: Collection[int]
) -> Evaluation:
    """Nothing is stored until the suite, the manifest and a recorded source have all proved sound."""
    if launch.candidate is not None and not launch.candidate.strip():
        raise InputError(
            "The candidate's label is empty, as from a variable that is not set. Give one, or leave it out."
        )
    origin = store.open(launch.origin or "").frozen if launch.rejudge else None
    origins = lineage(store, origin.name) if origin else []
    recorded = intake.is_recorded(suite, launch)
    if not recorded:
        from litmus_pipeline.live import delivery  # HTTP clients are slow to import

        delivery.check(suite, manifest)
    with (
        intake.spooled(*intake.locate(store, suite, launch, manifest)) if recorded else nullcontext() as read
    ):
        account = read.account if read else SourceSummary(manifest)
        _check_classes(suite, account.manifest)
        if lax := [key for key, category in suite.categories.items() if category.max_unscored == 1]:
            listener().say(
                f"{display_path(suite.file)}, `categories.{lax[0]}.max_unscored`: this is a share, so 1 lets "
                "a single scored trial stand for the whole cell. For one trial in 20, write 5%."
            )
        expectations = expectations_of(suite, account.manifest)
        gate_set = {*_seeds(store, launch, suite, account.manifest), *seeds}
        if read:
            intake.refuse_surplus(read, expectations)
            gate_set.update(read.spool.seeds())
        file, code = encode_table(MANIFEST, account.manifest), code_to_freeze(suite, origin)
        frozen = Frozen(
            name=name,
            created=datetime.now(UTC).isoformat(timespec="microseconds"),
            version=version(),
            candidate=launch.candidate,
            origin=launch.origin,
            suite=suite.frozen(),
            code=code.functions,
            manifest_sha256=manifest_sha256(account.manifest),
            manifest_file=file.digest,
            expected={category: asdict(expected) for category, expected in expectations.items()},
            seeds=sorted(gate_set or ([] if recorded else [0])),
            model=account.model,
            notes=[*account.notes, *code.notes],
            tested=origin.tested if origin else account.tested,
            format=FORMAT,
            agent_files=code.agent_files,
            origins=[asdict(each) for each, _ in origins],
        )
        evaluation = store.create(frozen, file, *(copy for _, copy in origins))
        if evaluation.frozen == frozen:  # and not that of a run which started at the same moment
            evaluation.remember(launch)
            if read:
                with evaluation.lock("intake"):
                    evaluation.begin_intake()
                    intake.commit(evaluation, read)
    return evaluation


def _seeds(store: Store, launch: Launch, suite: Suite, manifest: pa.Table) -> list[int]:
    listed = suite.seeds if isinstance(suite.seeds, list) else []
    if launch.rejudge:
        return [*listed, *store.open(launch.origin or "").seeds()]
    if suite.seeds == "auto":
        from litmus_pipeline.live.seed_choice import auto_seeds

        return auto_seeds(suite, manifest)
    return listed


def _check_classes(suite: Suite, manifest: pa.Table) -> None:
    classes = manifest["adversarial_class"].unique().to_pylist()
    for moved_to in (name for moves in suite.scrub.reclassify.values() for name in moves.values()):
        if moved_to in classes:
            raise InputError(
                f"{display_path(suite.file)}, `scrub.reclassify`: {quoted(moved_to)} is a class of the "
                "manifest, so rewritten trials would mix with intact ones. Give them a class of their own."
            )
    named = {*suite.scrub.preserving} - {"*"} | {*suite.scrub.reclassify}
    for name in sorted(named - {*classes}) if classes else ():
        listener().say(
            f"{display_path(suite.file)}, `scrub`: no probe has the class {quoted(name)}. "
            f"{did_you_mean(name, classes)}"
        )
