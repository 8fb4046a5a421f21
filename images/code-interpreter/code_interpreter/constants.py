"""What the server and the kernels agree on, and their limits."""

from pathlib import Path

PORT = 49999
DEFAULT_FOLDER = Path("/home/user")
RUN_FOLDER = Path("/run/code-interpreter")
READY_FILE = RUN_FOLDER / "ready"

# Imported once, before any kernel is forked.
PRELOADED_MODULES = ("numpy.random", "pandas", "matplotlib.pyplot", "PIL.Image")

CHART_TYPE = "application/vnd.spaceport.chart+json"
TABLE_TYPE = "application/vnd.spaceport.table+json"

RESTART_NOTICE = "This context had ended and was started again: its variables are gone.\n"

MAX_CONTEXTS = 64
MAX_REQUEST_BYTES = 32 << 20
MAX_STRUCTURED_VALUES = 1_000_000  # In the `chart`, `data` or `json` of one result.

KEEPALIVE_SECONDS = 5
INTERRUPT_SECONDS = 3  # Between interrupts of a cell that goes on regardless.
KERNEL_START_SECONDS = 300
