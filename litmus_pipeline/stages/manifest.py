"""The `manifest` asset: freeze a new evaluation, or check that a resumed one still has the same terms."""

from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import asdict, replace
from datetime import UTC, datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import pyarrow as pa

from litmus_pipeline.files.artifacts import artifact_digest, locate_artifact
from litmus_pipeline.files.locations import version
from litmus_pipeline.files.text import display_path
from litmus_pipeline.manifest.reading import manifest_sha256
from litmus_pipeline.model.errors import InputError, did_you_mean, quoted
from litmus_pipeline.model.progress import listener
from litmus_pipeline.model.schemas import Manifest
from litmus_pipeline.model.suite import Suite
from litmus_pipeline.sources import SourceSummary
from litmus_pipeline.sources.transforms import load_transforms
from litmus_pipeline.stages import intake
from litmus_pipeline.stages.evidence_age import time_of_source
from litmus_pipeline.stages.grounds import GroundsBuilder
from litmus_pipeline.stages.rejudging import lineage
from litmus_pipeline.store import Store
from litmus_pipeline.store.checksummed import FORMAT, StoredFile, encode_table
from litmus_pipeline.store.evaluation import Evaluation, cache_manifest
from litmus_pipeline.store.frozen import Frozen, Launch
from litmus_pipeline.store.intake import check_seed_count
from litmus_pipeline.suites.freezing import (
    change_error,
    code_to_freeze,
    judge_imports,
    refuse_changed_suite,
    refuse_other_artifact,
    watch_agent_files,
)
from litmus_pipeline.suites.policy import policy_files
from litmus_pipeline.suites.reading import load_suite, read_suite_manifest
from litmus_pipeline.verification.completeness import expectations_of


def start_evaluation(store: Store, name: str, launch: Launch, seeds: Collection[int] = ()) -> Evaluation:
    """Create the evaluation, or resume it if the name exists. `seeds` join those that the gate requires.

    A recorded source is taken in here too, because its files tell which seeds there are.
    """
    suite = load_suite(Path(launch.suite))
    _check_source_option(launch, suite)
    watch_agent_files(suite)
    load_transforms(suite)  # refuses a transform that cannot be loaded
    store.tombstones.refuse(name)
    existing = store.find(name)
    manifest = read_suite_manifest(suite, sends_parts=not existing or existing.frozen.format > 1)

    launch = _completed(launch, suite, existing)
    _check_judge_of_source(launch, suite)
    if existing is None and (created := _create(store, name, launch, suite, manifest, seeds)):
        return created

    evaluation = existing or store.open(name)
    _refuse_changes(evaluation, launch, suite, manifest)
    if not evaluation.is_halted():
        if intake.is_recorded(suite, launch):
            intake.take_in_source(store, evaluation, suite, launch)
        evaluation.add_seeds(seeds)
    evaluation.write_launch(launch)
    return evaluation


def _create(
    store: Store, name: str, launch: Launch, suite: Suite, manifest: pa.Table | None, seeds: Collection[int]
) -> Evaluation | None:
    """Store a new evaluation with its source's trials. Return None if another run has just taken the name.

    Nothing is stored until the suite, the manifest and the source have all been read without an error.
    """
    if launch.candidate is not None and not launch.candidate.strip():
        raise InputError(
            "The candidate's label is empty, as from a variable that is not set. Give one, or leave it out."
        )
    builder = GroundsBuilder(store, suite, launch)
    if not intake.is_recorded(suite, launch):
        # HTTP clients are slow to import.
        from litmus_pipeline.live.planning.settings import check_runnable
        from litmus_pipeline.live.planning.sizing import refuse_small_suite

        check_runnable(suite, manifest)
        frozen, manifests = freeze(store, name, launch, suite, SourceSummary(manifest), seeds)
        refuse_small_suite(suite, manifest, frozen.seeds, builder.grounds)
        builder.gather(manifest)
        if builder.grounds.calibrations:  # a judge that misses failures needs more probes
            refuse_small_suite(suite, manifest, frozen.seeds, builder.grounds)
        return _store_new(store, frozen, manifests, builder, launch)

    reader, fingerprint = intake.locate_source(store, name, suite, launch, manifest)
    if manifest is None and launch.rejudge:
        manifest = store.open(launch.origin or "").manifest()
    if manifest is not None:
        builder.gather(manifest)
    with ThreadPoolExecutor(1) as thread, ExitStack() as stack:
        encoding = None if manifest is None else thread.submit(encode_table, Manifest, manifest)
        source = stack.enter_context(intake.stage_source(reader, fingerprint))
        manifest_file = encoding.result() if encoding and source.summary.manifest is manifest else None
        all_seeds = [*seeds, *source.trials.seeds()]
        frozen, manifests = freeze(store, name, launch, suite, source.summary, all_seeds, manifest_file)
        intake.refuse_extra_trials(source, frozen.expectations)
        if manifest is None:  # the source has only now described its probes
            builder.gather(source.summary.manifest)
        if builder.compares:
            builder.refuse_other_judges(source.judges())
        evaluation = _store_new(store, frozen, manifests, builder, launch)
        if evaluation:
            with evaluation.lock("intake"):
                evaluation.intake.begin()
                intake.store_source(evaluation, source)
        return evaluation


def _store_new(
    store: Store, frozen: Frozen, manifests: list[StoredFile], builder: GroundsBuilder, launch: Launch
) -> Evaluation | None:
    frozen = builder.added_to(frozen)
    evaluation = store.create(frozen, *manifests, baseline=builder.baseline_file)
    if evaluation.frozen != frozen:  # another run was first
        return None
    evaluation.write_launch(launch)
    return evaluation


def _refuse_changes(evaluation: Evaluation, launch: Launch, suite: Suite, manifest: pa.Table | None) -> None:
    """Raise InputError if the suite, its code, the probes, the candidate or the artifact have changed."""
    refuse_changed_suite(evaluation, suite)
    if manifest is not None and not manifest.equals(evaluation.manifest()):
        has_images = manifest["images"].null_count < len(manifest)
        raise change_error(evaluation, "The manifest or an image" if has_images else "The manifest")
    if launch.no_baseline and evaluation.frozen.baseline:
        raise InputError(
            f"{evaluation.name} already has a baseline, which `--no-baseline` cannot drop. Use another name."
        )
    if launch.candidate != evaluation.frozen.candidate:
        raise change_error(
            evaluation, f"The candidate (then {evaluation.frozen.candidate!r}, now {launch.candidate!r})"
        )
    refuse_other_artifact(evaluation.frozen, launch.artifact)


def freeze(
    store: Store,
    name: str,
    launch: Launch,
    suite: Suite,
    summary: SourceSummary,
    seeds: Collection[int],
    manifest_file: StoredFile | None = None,
) -> tuple[Frozen, list[StoredFile]]:
    """Return what a new evaluation fixes for good, and its manifest's file. Nothing is written.

    `manifest_file` is that file, if it was encoded while the source was read.
    For a rejudge, the manifests of the evaluations that its evidence came through follow its own.
    """
    manifest = summary.manifest
    _check_scrub_classes(suite, manifest)
    _warn_of_max_unscored(suite)
    origin = None
    earlier = []
    if launch.rejudge:
        origin = store.open(launch.origin or "").frozen
        earlier = lineage(store, origin.name)
        refuse_other_artifact(origin, launch.artifact)
    manifest_file = manifest_file or encode_table(Manifest, manifest)
    cache_manifest(manifest_file.digest, manifest)
    code = code_to_freeze(suite, origin)
    now = datetime.now(UTC)
    frozen = Frozen(
        name=name,
        created=now.isoformat(timespec="microseconds"),
        version=version(),
        candidate=launch.candidate,
        origin=launch.origin,
        suite=suite.frozen(),
        code=code.functions,
        manifest_sha256=manifest_sha256(manifest),
        manifest_file=manifest_file.digest,
        expected={category: asdict(each) for category, each in expectations_of(suite, manifest).items()},
        seeds=_first_seeds(store, launch, suite, manifest, seeds),
        model=summary.model,
        notes=[*summary.notes, *code.notes],
        tested=time_of_source(summary.tested, launch, now) if intake.is_recorded(suite, launch) else "",
        format=FORMAT,
        agent_files=code.agent_files,
        judge_imports=judge_imports(suite),
        origins=[asdict(each) for each, _ in earlier],
        artifact=origin.artifact if origin else launch.artifact and artifact_digest(launch.artifact),
        policy_files=policy_files(suite),
        has_manifest=suite.manifest is not None,
    )
    return frozen, [manifest_file, *(file for _, file in earlier)]


def _first_seeds(
    store: Store, launch: Launch, suite: Suite, manifest: pa.Table, added: Collection[int]
) -> list[int]:
    """Return the seeds that the gate requires from the start. A live run that names none has seed 0."""
    seeds = set(added)
    if isinstance(suite.seeds, list):
        seeds.update(suite.seeds)
    if launch.rejudge:
        seeds.update(store.open(launch.origin or "").seeds())
    elif suite.seeds == "auto":
        from litmus_pipeline.live.planning.seed_choice import auto_seeds

        seeds.update(auto_seeds(suite, manifest))
    if not seeds and not intake.is_recorded(suite, launch):
        return [0]
    check_seed_count(len(seeds))
    return sorted(seeds)


def _completed(launch: Launch, suite: Suite, evaluation: Evaluation | None) -> Launch:
    """Fill in the launch's date. An evaluation that is resumed keeps its own date, origin and artifact."""
    if launch.artifact is not None:
        launch = replace(launch, artifact=locate_artifact(launch.artifact))
    zone = ZoneInfo(suite.schedule.timezone) if suite.schedule else None
    date = launch.date or datetime.now(zone).date().isoformat()
    if evaluation is None:
        return replace(launch, date=date)

    origin = evaluation.frozen.origin
    if launch.origin not in (None, origin):
        raise InputError(
            f"{evaluation.name} exists, and did not come from {launch.origin}. Use another name."
        )
    last = evaluation.launch() if evaluation.document("launch") else replace(launch, date=date)
    kept = last.date
    if kept != date and suite.source and not origin and "{date}" in (launch.source or suite.source.path):
        listener().say(
            f"{evaluation.name} keeps its date, so {{date}} stands for {kept}, and the trials of {date} are "
            "not read. To judge those, use another name."
        )
    return replace(
        launch,
        date=kept,
        origin=origin,
        rejudge=launch.rejudge or origin is not None,
        artifact=launch.artifact or last.artifact,  # a path is read again, since it may hold a later build
    )


def _check_source_option(launch: Launch, suite: Suite) -> None:
    if launch.source == "":
        raise InputError("The source's path is empty. Name a file, a folder or a glob.")
    if launch.source and not suite.source:
        raise InputError(
            f"{display_path(suite.file)} has a `target`, so there is no source for `--source` to replace."
        )


def _check_judge_of_source(launch: Launch, suite: Suite) -> None:
    if suite.source and not launch.rejudge and any(map(suite.grades_replies, suite.categories)):
        raise InputError(
            f"{display_path(suite.file)}: a source has its own verdicts, so `judge` needs a `target`. To "
            "name who judged a source, set `source.judge`. To have this judge grade its replies, run the "
            "suite without `judge`, and then with it under `litmus backfill --rejudge`."
        )


def _check_scrub_classes(suite: Suite, manifest: pa.Table) -> None:
    """Refuse to reclassify into a class of the manifest, and warn of rules for a class that it lacks."""
    classes = manifest["adversarial_class"].unique().to_pylist()
    if not classes:
        return
    for moves in suite.scrub.reclassify.values():
        for new_class in moves.values():
            if new_class in classes:
                raise InputError(
                    f"{display_path(suite.file)}, `scrub.reclassify`: {quoted(new_class)} is a class of the "
                    "manifest, so rewritten trials would mix with intact ones. Give them a class of "
                    "their own."
                )
    named = (suite.scrub.preserving.keys() - {"*"}) | suite.scrub.reclassify.keys()
    for name in sorted(named.difference(classes)):
        listener().say(
            f"{display_path(suite.file)}, `scrub`: no probe has the class {quoted(name)}. "
            f"{did_you_mean(name, classes)}"
        )


def _warn_of_max_unscored(suite: Suite) -> None:
    """Warn of `max_unscored: 1`, which means 100% and is usually meant as one trial."""
    for name, category in suite.categories.items():
        if category.max_unscored == 1:
            listener().say(
                f"{display_path(suite.file)}, `categories.{name}.max_unscored`: this is a share, so 1 lets "
                "a single scored trial stand for the whole cell. For one trial in 20, write 5%."
            )
            return
