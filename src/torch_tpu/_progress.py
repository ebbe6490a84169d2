"""Shows that programs are compiling, once that has taken a while and if someone is watching."""

import sys
import threading
import time

from torch_tpu import _native

_PATIENCE_SECONDS, _PERIOD_SECONDS = 3, 0.5


def _show() -> None:
    from tqdm import tqdm

    is_building = _native.library().torch_tpu_is_building
    layout = "torch_tpu: compiling for {elapsed}, which the disk cache will save next time"
    while True:
        # With its own size, since tqdm shows nothing on a terminal that reports none.
        with tqdm(
            bar_format=layout, delay=_PATIENCE_SECONDS, leave=False, ncols=79, nrows=24
        ) as line:
            while is_building():
                line.update()
                time.sleep(_PERIOD_SECONDS)
        while not is_building():
            time.sleep(_PERIOD_SECONDS)


def watch() -> None:
    is_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    if is_notebook or (hasattr(sys.stderr, "isatty") and sys.stderr.isatty()):
        threading.Thread(target=_show, name="torch_tpu progress", daemon=True).start()
