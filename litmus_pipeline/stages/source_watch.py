"""Whether a source has changed since its evaluation read it. No decision depends on the answer."""

from pathlib import Path

from litmus_pipeline.model.errors import LitmusError
from litmus_pipeline.store.evaluation import Evaluation
from litmus_pipeline.store.root import Store
from litmus_pipeline.suites.reading import load_suite


def origin_has_changed(store: Store, evaluation: Evaluation) -> bool:
    """Whether the evaluation is a rejudge whose origin now holds other trials than it took."""
    if not evaluation.frozen.origin:
        return False
    from litmus_pipeline.stages.rejudging import evidence_fingerprint, origin_of

    try:
        if not (origin := origin_of(store, evaluation)):
            return False
        return evidence_fingerprint(map(origin.delivered, origin.seeds())) != evaluation.last_intake()
    except LitmusError:
        return False


def source_has_changed(evaluation: Evaluation) -> bool:
    """Compares the files' sizes and times. False where the suite or the source cannot be found."""
    if "source" not in evaluation.frozen.suite or evaluation.frozen.origin:
        return False
    try:
        launch = evaluation.launch()
        suite = load_suite(Path(launch.suite))
    except LitmusError:
        return False
    if not (suite.source and launch.date):
        return False
    from litmus_pipeline.files.finding import NoFilesError, fingerprint
    from litmus_pipeline.sources.opening import source_files

    try:
        files = source_files(suite, suite.source, launch.source, launch.date)
        return bool(files) and fingerprint(files) != evaluation.last_intake()
    except (LitmusError, OSError) as error:
        return not isinstance(error, NoFilesError)
