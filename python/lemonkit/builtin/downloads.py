"""Finds timm's released weights: in the user's folder, in the cache, and only then on the network."""

import os
import socket
from pathlib import Path
from typing import Any

import timm
from huggingface_hub import hf_hub_download, hf_hub_url, try_to_load_from_cache
from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

from lemonkit.errors import LemonError

FILE = "model.safetensors"


def with_released_weights(name: str, **arguments: Any) -> Any:
    """A model whose weights timm keeps elsewhere, or in another form, is left to timm."""
    config = None if ":" in name else timm.get_pretrained_cfg(name, allow_unregistered=False)
    if config and config.hf_hub_id and not config.hf_hub_filename and (file := _weights(config.hf_hub_id)):
        arguments["pretrained_cfg_overlay"] = {"file": file, "custom_load": False}
    return timm.create_model(name, pretrained=True, **arguments)


def _weights(repository: str) -> str | None:
    folder = Path(os.environ.get("LEMON_WEIGHTS") or "~/.cache/lemonkit").expanduser().absolute()
    brought = folder / f"{repository.rpartition('/')[2]}.safetensors"
    if brought.is_file():
        return str(brought)
    if isinstance(cached := try_to_load_from_cache(repository, FILE), str):
        return cached
    try:
        return hf_hub_download(repository, FILE)
    except Exception as error:  # the client and the network beneath it have many
        if isinstance(error, EntryNotFoundError) and not isinstance(error, LocalEntryNotFoundError):
            return None
        remedy = f"fetch {hf_hub_url(repository, FILE)} on another machine, and save it as {brought}"
        cause = f"the weights of {repository} are not on {socket.gethostname()}, and cannot be downloaded"
        raise LemonError(f"{cause}; {remedy}") from error
