"""Shows and clears the disk cache."""

import contextlib
import dataclasses
import os

from torch_tpu import _settings


@dataclasses.dataclass
class CacheUse:
    folder: str | None
    programs: int = 0
    bytes: int = 0
    limit_bytes: int = 0
    cleared: bool = False

    def __str__(self) -> str:
        if self.folder is None:
            return "The disk cache is off."
        amount = f"{self.programs} programs, {self.bytes / 2**20:.1f} MiB"
        if self.cleared:
            return f"Removed {amount} from {self.folder}"
        return f"{self.folder} holds {amount} of at most {self.limit_bytes >> 20} MiB"


def cache_use(clear: bool = False) -> CacheUse:
    if (root := _settings.cache_folder()) is None:
        return CacheUse(None)
    # As csrc/engine/disk_cache.c names them. The folder may hold other things.
    folder = root / f"user-{os.geteuid()}"
    use = CacheUse(str(folder), limit_bytes=_settings.cache_bytes(), cleared=clear)
    for entry in () if folder.is_symlink() else folder.glob("program-*"):
        with contextlib.suppress(FileNotFoundError):
            use.bytes += entry.lstat().st_size
            use.programs += 1
            if clear:
                entry.unlink()
    return use
