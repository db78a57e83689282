"""Whether a source has changed since its evaluation read it. No decision depends on the answer."""

from pathlib import Path

from litmus_pipeline.model.errors import LitmusError
from litmus_pipeline.model.suite_file import load_suite
from litmus_pipeline.store.evaluation import Evaluation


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
    from litmus_pipeline.sources.finding import NoFilesError, fingerprint
    from litmus_pipeline.sources.opening import source_files

    try:
        files = source_files(suite, suite.source, launch.source, launch.date)
        return bool(files) and fingerprint(files) != evaluation.last_intake()
    except (LitmusError, OSError) as error:
        return not isinstance(error, NoFilesError)
