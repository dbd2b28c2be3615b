"""Linear layers that are quick on an x86 CPU.

The CPU's matrix library wants weights in its own blocked layout, and by default rearranges them at every
call. At decoding's small batches that costs more than the product itself, so each layer keeps a packed copy.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

BLOCK = 64  # outputs in each block of the packed layout
USUAL_BATCH = 64  # the batch size for which the library is asked to choose that layout


def cpu_has_bfloat16() -> bool:
    """Whether this CPU multiplies bfloat16 natively. Emulated, it is slower than float32."""
    abilities = torch.cpu.get_capabilities()
    return bool(abilities.get("avx512_bf16") or abilities.get("amx_bf16"))


class PackedForward:
    """Stands in for a linear layer's `forward`. Gradients and other devices take the layer's own path.

    Args:
        layer: An `nn.Linear`, or GPT-2's `Conv1D`, which is one with its weight transposed.
    """

    def __init__(self, layer: nn.Linear) -> None:
        self.layer = layer
        self.packed_from: tuple[int, int] | None = None  # the address and version of the weight last packed

    def __call__(self, inputs: Tensor) -> Tensor:
        weight = self.layer.weight
        is_native = weight.dtype == torch.float32 or (weight.dtype == torch.bfloat16 and cpu_has_bfloat16())
        if torch.is_grad_enabled() or not weight.is_cpu or not is_native:
            self.packed_from = None  # training may follow
            return type(self.layer).forward(self.layer, inputs)

        current = (weight.data_ptr(), weight._version)  # changes if the weight is replaced or edited
        if self.packed_from != current:
            self._pack(weight if isinstance(self.layer, nn.Linear) else weight.T)
            self.packed_from = current
        # The last three arguments ask for no activation after the product.
        outputs = torch.ops.mkldnn._linear_pointwise(inputs, self.weight, self.bias, "none", [], "")
        return outputs[..., : self.width].contiguous()

    def _pack(self, matrix: Tensor) -> None:
        """Keep a packed copy of the weight (outputs, inputs), and the bias to match."""
        self.width = len(matrix)
        spare = -self.width % BLOCK  # a ragged last block would be padded again at every call
        padded = F.pad(matrix, (0, 0, 0, spare)).contiguous()
        self.weight = torch.ops.mkldnn._reorder_linear_weight(padded, USUAL_BATCH)
        self.bias = None if self.layer.bias is None else F.pad(self.layer.bias, (0, spare))

    def __reduce__(self) -> tuple[type, tuple[nn.Linear]]:
        return PackedForward, (self.layer,)  # a copy of the model packs its own weights


def pack_linear_layers(model: nn.Module) -> None:
    """Speed up inference through every linear layer, at the price of a second copy of each.

    Args:
        model: The network, which is changed in place. On a CPU that cannot gain, it is left alone.
    """
    if not torch.backends.mkldnn.is_available() or not torch.cpu.get_capabilities().get("avx2"):
        return
    for layer in model.modules():
        # GPT-2's class is known by its name, which spares importing transformers.
        if type(layer) is nn.Linear or type(layer).__name__ == "Conv1D":
            layer.forward = PackedForward(layer)  # type: ignore[arg-type]
