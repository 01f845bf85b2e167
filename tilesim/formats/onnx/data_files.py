"""Which file a model's external data is in. A model must not be able to name any other."""

from __future__ import annotations

import os
import re
from pathlib import Path, PureWindowsPath

from tilesim.base.errors import Error

MOST_LINKS = 40
# Hugging Face's cache, as in huggingface_hub/utils/_shared_blobs.py. A file in
# REPOSITORY/snapshots/COMMIT links to REPOSITORY/blobs/ETAG, which may link on to blobs/XX/HASH.
REPOSITORY = re.compile(r"[a-z]+s--.+")
STORE_MARKER = ".huggingface-shared-blobs"


def data_file(model: Path, location: str) -> Path:
    """It lies beside the model, beside the file that the model links to, or among their blobs."""
    folders = [each.parent for each in _links_from(model)]
    homes = [each for each in folders if each in (folders[0], folders[-1]) or _own_blobs(each)]
    places = [home / location for home in homes]
    links = _links_from(next(filter(os.path.exists, places), places[0]))
    blobs = {each for home in homes for each in _own_blobs(home)}
    if _is_shared_blob(file := links[-1]):  # its neighbours are other repositories'
        store = file.parents[1]
        is_own = any(x.parent in blobs and x.parents[2] == store.parent for x in links)
    else:
        is_own = file.parent in blobs or any(map(file.is_relative_to, homes))
    spelled = PureWindowsPath(location)  # which knows both kinds of slash
    if spelled.anchor or ".." in spelled.parts or not is_own:
        raise Error(
            f"external data {location!r} leads outside the model's folder, {homes[0]};"
            " copy it there"
        )
    return file


def _links_from(path: Path) -> list[Path]:
    """Each link on the way, by its real folder, and then the file."""
    links: list[Path] = []
    while os.path.islink(path) and len(links) < MOST_LINKS:
        links.append(Path(os.path.realpath(path.parent), path.name))
        path = links[-1].parent / path.readlink()
    return [*links, Path(os.path.realpath(path))]


def _own_blobs(folder: Path) -> list[Path]:
    """The folder of blobs of the cached repository, if `folder` is in one of its snapshots."""
    roots = (each.parent for each in folder.parents if each.name == "snapshots")
    return [root / "blobs" for root in roots if REPOSITORY.fullmatch(root.name)]


def _is_shared_blob(file: Path) -> bool:
    store = file.parent.parent
    return store.name == "blobs" and os.path.isfile(store / STORE_MARKER)
