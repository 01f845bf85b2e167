"""Where compiled code is kept. This can be asked before Numba is imported.

Numba's own place is beside the package. Folders there outlive `pip uninstall`, and then shadow an
editable install.
"""

from __future__ import annotations

from pathlib import Path

import platformdirs


def cache_folder(numba_cache_dir: str) -> Path:
    if numba_cache_dir:
        return Path(numba_cache_dir, "tilesim")
    return platformdirs.user_cache_path("tilesim", appauthor=False)
