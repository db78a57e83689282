"""The resources: where the evidence is kept, and which suites can be run.

`namespace.py` gives their keys.
"""

from pathlib import Path

import dagster as dg
from pydantic import Field

from litmus_pipeline.store import Store
from litmus_pipeline.suites.catalog import Catalog, read_catalog


class StoreResource(dg.ConfigurableResource[None]):
    """The store of evaluations. Assets pass their data through it, and never through Dagster."""

    location: str | None = Field(
        default=None, description="A folder or s3:// URL. Default: LITMUS_STORE, where it runs."
    )

    def open(self) -> Store:
        return Store(self.location)


class SuitesResource(dg.ConfigurableResource[None]):
    """The suites that can be run by name."""

    paths: list[str] | None = Field(
        default=None, description="Suite files or folders. Default: LITMUS_SUITES."
    )

    def read(self) -> Catalog:
        """Read the suite files as they are now."""
        return read_catalog(self.paths or ())

    def find_file(self, name_or_path: str) -> Path:
        """Return the suite file with this path or, if there is none, that of the suite with this name."""
        path = Path(name_or_path).expanduser().absolute()
        if path.is_file():
            return path
        suite = self.read().suites.get(name_or_path)
        return suite.file if suite else path
