"""Linear layers that are quick on an x86 CPU.

The CPU's matrix library wants weights in its own blocked layout, and by default rearranges them at every
call. At decoding's small batches that costs more than the product itself, so each layer keeps a packed copy.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def cpu_has_bfloat16() -> bool:
    """Whether this CPU multiplies bfloat16 natively. Emulated, it is slower than float32."""
    abilities = torch.cpu.get_capabilities()
    return bool(abilities.get("avx512_bf16") or abilities.get("amx_bf16"))


class PackedForward:
    """Stands in for a linear layer's `forward`. Gradients and other devices take the layer's own path."""

    def __init__(self, layer: nn.Linear) -> None:
        self.layer = layer
        self.packed_from: tuple[int, int] | None = None

    def __call__(self, inputs: Tensor) -> Tensor:
        weight = self.layer.weight
        native = weight.dtype == torch.float32 or (weight.dtype == torch.bfloat16 and cpu_has_bfloat16())
        if torch.is_grad_enabled() or not (weight.is_cpu and native):
            self.packed_from = None  # training may follow
            return type(self.layer).forward(self.layer, inputs)
        if self.packed_from != (current := (weight.data_ptr(), weight._version)):
            self._pack(weight if isinstance(self.layer, nn.Linear) else weight.T)
            self.packed_from = current
        outputs = torch.ops.mkldnn._linear_pointwise(inputs, self.weight, self.bias, "none", [], "")
        return outputs[..., : self.width].contiguous()

    def _pack(self, matrix: Tensor) -> None:
        self.width = len(matrix)
        spare = -self.width % 64  # a ragged last block would be padded again at every call
        self.weight = torch.ops.mkldnn._reorder_linear_weight(
            F.pad(matrix, (0, 0, 0, spare)).contiguous(), 64
        )
        self.bias = None if self.layer.bias is None else F.pad(self.layer.bias, (0, spare))

    def __reduce__(self) -> tuple[type, tuple[nn.Linear]]:
        return PackedForward, (self.layer,)  # a copy of the model packs its own weights


def pack_linear_layers(model: nn.Module) -> None:
    """Speed up inference through every linear layer of `model`, at the price of a second copy of each."""
    if torch.backends.mkldnn.is_available() and torch.cpu.get_capabilities().get("avx2"):
        for layer in model.modules():
            if type(layer) is nn.Linear or type(layer).__name__ == "Conv1D":  # GPT-2's, stored transposed
                layer.forward = PackedForward(layer)  # type: ignore[arg-type]
