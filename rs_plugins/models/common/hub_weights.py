"""Initial weights from the Hugging Face hub, or from a file."""

from pathlib import Path

from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn

from rs_plugins.errors import InputError


class HubWeights:
    """An ``init_cfg`` that loads ``model.safetensors`` from a hub repository.

    Args:
        source: A repository such as ``timm/resnet18.tv_in1k``, or the path of a safetensors file.
        part: The submodule that they are for; by default the whole module.
    """

    def __init__(self, source: str, part: str = "") -> None:
        self.source, self.part = source, part

    def __call__(self, module: nn.Module) -> None:
        module = module.get_submodule(self.part)
        weights = load_file(self.source if Path(self.source).is_file() else self._download())
        if missing := module.load_state_dict(weights, strict=False).missing_keys:
            raise InputError(
                f"{self.source} does not fit {type(module).__name__}: it lacks {missing[0]}."
            )

    def _download(self) -> str:
        try:
            return hf_hub_download(self.source, "model.safetensors")
        except (OSError, ValueError) as error:
            raise InputError(
                f"Cannot fetch the weights {self.source} ({type(error).__name__}). With no "
                "network, copy its model.safetensors here and pass "
                "--cfg-options model.backbone.init_cfg.source=FILE."
            ) from None
