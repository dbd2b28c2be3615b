"""Files that wmlib writes: JSON, and safetensors with JSON inside. Nothing is ever pickled."""

import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

FORMAT = 1  # stored in every file; a later release reads every earlier format


def write_whole(path: str | Path, content: bytes) -> None:
    """Replace a file in one step, so that a kill leaves either the old file or the new one."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.{os.getpid()}.partial")  # two runs may share a cache
    partial.write_bytes(content)
    partial.replace(path)


def _plain(value: Any) -> Any:
    """A NumPy number or a path, as JSON can hold it."""
    return value.item() if hasattr(value, "item") else os.fspath(value)


def stamp(kind: str, info: dict[str, Any]) -> str:
    """`info` as JSON, labelled with its kind and the format's version."""
    return json.dumps({"kind": kind, "format": FORMAT, **info}, indent=1, default=_plain)


def unstamp(kind: str, content: str | bytes, path: str | Path) -> dict[str, Any]:
    """The inverse of `stamp`, refusing another kind of file or a format that this release does not know."""
    try:
        info = json.loads(content)
    except ValueError as error:
        raise ValueError(f"{path} is damaged, or is not a wmlib {kind} file: {error}") from None
    if not isinstance(info, dict) or info.pop("kind", None) != kind:
        raise ValueError(f"{path} is not a wmlib {kind} file")
    if (version := info.pop("format", None)) != FORMAT:
        raise ValueError(f"{path} has format version {version}, and this wmlib reads {FORMAT}: upgrade wmlib")
    return info


def checksum(tensors: dict[str, Tensor], text: str = "") -> str:
    digest = hashlib.sha256(text.encode())
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(tensors[name].detach().reshape(-1).view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()[:16]


def save_tensors(path: str | Path, kind: str, tensors: dict[str, Tensor], info: dict[str, Any]) -> None:
    tensors = {name: tensor.detach().contiguous() for name, tensor in tensors.items()}
    text = stamp(kind, info)
    write_whole(path, safetensors.torch.save(tensors, {"info": text, "checksum": checksum(tensors, text)}))


def load_tensors(path: str | Path, kind: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors and the info that `save_tensors` stored. Any damage, down to one bit, is an error."""
    if not Path(path).is_file():
        raise FileNotFoundError(f"there is no {kind} file at {path}")
    try:
        with safetensors.safe_open(path, "pt") as file:
            tensors, header = {name: file.get_tensor(name).clone() for name in file.keys()}, file.metadata()  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path} is damaged, or is not a wmlib {kind} file: {error}") from None
    text = (header or {}).get("info", "null")
    info = unstamp(kind, text, path)
    if header.get("checksum") != checksum(tensors, text):
        raise ValueError(f"{path} is damaged: its contents do not match their checksum")
    return tensors, info


def save_network(path: str | Path, kind: str, network: nn.Module, info: dict[str, Any]) -> None:
    """Store a network's weights in float16."""
    save_tensors(path, kind, {name: weight.half() for name, weight in network.state_dict().items()}, info)


def restored[Network: nn.Module](make: Callable[[], Network], weights: dict[str, Tensor]) -> Network:
    """The network that `make` builds, with stored weights."""
    with torch.random.fork_rng(devices=[]):  # so that loading leaves the caller's generator alone
        network = make()
    network.load_state_dict({name: weight.float() for name, weight in weights.items()}, assign=True)
    return network.eval()
