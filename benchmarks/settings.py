"""What a run is asked for, and the environment that all its processes share."""

import math
import os
from dataclasses import dataclass
from pathlib import Path

THREAD_COUNTS = ("OMP", "MKL", "OPENBLAS", "NUMEXPR", "RAYON")


@dataclass(frozen=True)
class Settings:
    folder: Path
    scale: float = 1
    turns: int = 3
    hurried: bool = True
    device: str | None = None

    def sized(self, full: int, least: int) -> int:
        """A size at this run's scale."""
        return max(least, round(full * self.scale))

    def budget(self, seconds: float) -> float:
        """An unhurried run has no limit on its time."""
        return seconds if self.hurried else math.inf

    @property
    def turn_seconds(self) -> float:
        """A loader's turn is whole epochs, until it has lasted this long."""
        return min(1, max(0.1, self.scale))


def set_environment(folder: Path) -> None:
    """One thread everywhere, no calls home, and no files outside the folder. Libraries read these on import."""
    for name in [name for name in os.environ if name.startswith("PREFECT_")]:
        del os.environ[name]
    os.environ.update({f"{library}_NUM_THREADS": "1" for library in THREAD_COUNTS})
    os.environ.update(
        OPENCV_FOR_THREADS_NUM="1",
        ARROW_IO_THREADS="1",
        TOKENIZERS_PARALLELISM="false",
        DO_NOT_TRACK="1",
        HF_HUB_DISABLE_TELEMETRY="1",
        HF_DATASETS_OFFLINE="1",
        HF_UPDATE_DOWNLOAD_COUNTS="0",
        HF_DATASETS_DISABLE_PROGRESS_BARS="1",
        HF_DATASETS_CACHE=str(folder / "datasets"),
        HF_MODULES_CACHE=str(folder / "modules"),
        LITDATA_DISABLE_VERSION_CHECK="1",
        LITDATA_CACHE_DIR=str(folder / "litdata"),
        DATA_OPTIMIZER_CACHE_FOLDER=str(folder / "litdata-chunks"),
        DATA_OPTIMIZER_DATA_CACHE_FOLDER=str(folder / "litdata-data"),
        PREFECT_HOME=str(folder / "prefect"),
        PREFECT_SERVER_ANALYTICS_ENABLED="false",
        PREFECT_SERVER_EPHEMERAL_ENABLED="true",
        PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS="120",
    )
