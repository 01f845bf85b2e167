"""Where the model of `hf:NAME` or `hf:FOLDER` is kept. Only its configuration is fetched."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

import huggingface_hub as hub
from huggingface_hub import constants, errors

from tilesim.base.errors import Error
from tilesim.formats.torch.quiet import without_logs

CONFIG = "config.json"


class Source(NamedTuple):
    name: str  # on the hub, or a folder
    config_folder: Path
    revision: str | None  # the commit of the configuration, so that the weights are its own


def locate(name: str) -> Source:
    """A folder of that name comes first, as in Transformers."""
    folder = Path(name).expanduser()
    if name and folder.is_dir():
        if not (folder / CONFIG).is_file():
            raise Error(f"hf:{name}: the folder has no {CONFIG}; write it with save_pretrained")
        return Source(str(folder.resolve()), folder, None)
    try:
        with without_logs():
            if not isinstance(hub.try_to_load_from_cache(name, CONFIG), str):
                # A download would go on trying for half a minute.
                hub.get_hf_file_metadata(hub.hf_hub_url(name, CONFIG))
            config = Path(hub.hf_hub_download(name, CONFIG))
    except Exception as cause:
        raise Error(f"hf:{name}: {_explained(cause)}") from cause
    return Source(name, config.parent, config.parent.name)


def _explained(cause: Exception) -> str:
    log_in = "log in with `hf auth login`, or set HF_TOKEN"
    if isinstance(cause, errors.HFValidationError):
        return "there is no such folder, and a name on the hub looks like hf:owner/model"
    if isinstance(cause, errors.GatedRepoError):
        return f"the model is gated; ask for access on its page, and then {log_in}"
    if isinstance(cause, errors.RepositoryNotFoundError):
        return f"there is no such folder, nor such a model on the hub; if it is private, {log_in}"
    if isinstance(cause, errors.RemoteEntryNotFoundError):
        return f"the hub has no {CONFIG} under this name, so it is no model of Transformers"
    way_out = "give a folder that save_pretrained wrote"
    if constants.HF_HUB_OFFLINE:
        return f"it is not in the cache, and HF_HUB_OFFLINE is set; unset that, or {way_out}"
    for each in (cause, cause.__cause__):
        if isinstance(each, errors.HfHubHTTPError):
            status = each.response.status_code
            return f"the hub answered with status {status}; check your token, or {way_out}"
    if isinstance(cause, OSError) and cause.filename:
        return f"cannot write {cause.filename}: {cause.strerror}; set HF_HOME to another folder"
    return f"cannot reach {constants.ENDPOINT}; check the connection, or {way_out}"
