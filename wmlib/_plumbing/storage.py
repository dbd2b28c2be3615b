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
    """Replace a file in one step, so that a kill leaves either the old file or the new one.

    Args:
        path: The file. Its folder is made if need be.
        content: All that it is to hold.
    """
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.{os.getpid()}.partial")  # two runs may share a cache
    partial.write_bytes(content)
    partial.replace(path)


def stamp(kind: str, info: dict[str, Any]) -> str:
    """Some information as JSON, labelled with its kind and the format's version.

    Args:
        kind: What sort of file it is for, such as "policy".
        info: Whatever JSON can hold, and NumPy numbers and paths.
    """
    return json.dumps({"kind": kind, "format": FORMAT, **info}, indent=1, default=_plain)


def _plain(value: Any) -> Any:
    """A NumPy number or a path, as JSON can hold it."""
    return value.item() if hasattr(value, "item") else os.fspath(value)


def unstamp(kind: str, content: str | bytes, path: str | Path) -> dict[str, Any]:
    """The inverse of `stamp`, refusing another kind of file or a format that this release does not know.

    Args:
        kind: The sort of file that is expected.
        content: The JSON.
        path: Where it came from, for error messages.
    """
    try:
        info = json.loads(content)
    except ValueError as error:
        raise _unreadable(path, kind, error) from None
    if not isinstance(info, dict) or info.get("kind") != kind:
        raise ValueError(f"{path} is not a wmlib {kind} file")
    version = info.get("format")
    if version != FORMAT:
        raise ValueError(f"{path} has format version {version}, and this wmlib reads {FORMAT}: upgrade wmlib")
    del info["kind"], info["format"]
    return info


def _unreadable(path: str | Path, kind: str, cause: Exception) -> ValueError:
    """The error for a file that cannot even be parsed."""
    return ValueError(f"{path} is damaged, or is not a wmlib {kind} file: {cause}")


def checksum(tensors: dict[str, Tensor], text: str = "") -> str:
    """Sixteen hexadecimal digits that change with any bit of some tensors, their names or a text.

    Args:
        tensors: Named tensors on the CPU, in any order.
        text: Whatever else is to be covered.
    """
    digest = hashlib.sha256(text.encode())
    for name in sorted(tensors):
        octets = tensors[name].detach().reshape(-1).view(torch.uint8)  # NumPy could not hold a bfloat16
        digest.update(name.encode())
        digest.update(octets.numpy().tobytes())
    return digest.hexdigest()[:16]


def save_tensors(path: str | Path, kind: str, tensors: dict[str, Tensor], info: dict[str, Any]) -> None:
    """Store tensors and information about them in one safetensors file, with a checksum of both.

    Args:
        path: The file.
        kind: What sort of file it is, which `load_tensors` must ask for.
        tensors: Named tensors on the CPU.
        info: Whatever `stamp` takes.
    """
    tensors = {name: tensor.detach().contiguous() for name, tensor in tensors.items()}
    text = stamp(kind, info)
    header = {"info": text, "checksum": checksum(tensors, text)}
    write_whole(path, safetensors.torch.save(tensors, header))


def load_tensors(path: str | Path, kind: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors and the info that `save_tensors` stored. Damage to either, down to one bit, is an error.

    Args:
        path: The file.
        kind: The sort of file that is expected.
    """
    if not Path(path).is_file():
        raise FileNotFoundError(f"there is no {kind} file at {path}")
    try:
        with safetensors.safe_open(path, "pt") as file:
            names = file.keys()
            tensors = {name: file.get_tensor(name).clone() for name in names}  # copies outlive the file
            header = file.metadata() or {}
    except safetensors.SafetensorError as error:
        raise _unreadable(path, kind, error) from None
    text = header.get("info", "null")  # another program's file has none, and `unstamp` refuses it
    info = unstamp(kind, text, path)
    if header.get("checksum") != checksum(tensors, text):
        raise ValueError(f"{path} is damaged: its contents do not match their checksum")
    return tensors, info


def save_network(path: str | Path, kind: str, network: nn.Module, info: dict[str, Any]) -> None:
    """Store a network's weights in float16.

    Args:
        path: The file.
        kind: What sort of network it is, which `load_tensors` must ask for.
        network: The network.
        info: Whatever else is needed to build it again.
    """
    weights = {name: weight.half() for name, weight in network.state_dict().items()}
    save_tensors(path, kind, weights, info)


def restored[Network: nn.Module](make: Callable[[], Network], weights: dict[str, Tensor]) -> Network:
    """A network with stored weights, in float32 and ready for inference.

    Args:
        make: Builds a network of the right shape.
        weights: Its weights, as from `load_tensors`.
    """
    with torch.random.fork_rng(devices=[]):  # so that loading leaves the caller's generator alone
        network = make()
    weights = {name: weight.float() for name, weight in weights.items()}
    network.load_state_dict(weights, assign=True)
    return network.eval()
