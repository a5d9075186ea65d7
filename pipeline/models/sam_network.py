"""SAM 2.1 (Ravi et al., 2024) on a small crop, made of the layers of `transformers.Sam2Model`.

SAM was trained on pictures of 1024 px. The crop is treated as a window in the middle of such a picture: position
embeddings and prompts get that window's coordinates. Stretching them over the crop gives far worse masks.
"""

import tempfile
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from gaitlu.pipeline.errors import GaitluError
from gaitlu.pipeline.models.export_cache import Export, run_export
from gaitlu.pipeline.models.network import Graph, openvino_core
from gaitlu.pipeline.models.sam import CHEST, MARGINS, SamCheckpoint
from gaitlu.pipeline.models.torch_network import TorchNetwork, on_device

_PICTURE_PX = 1024
_MAX_EXPORT_ERROR = 0.02
_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class WindowSam(nn.Module):
    """From RGB [N, 3, height, width] of 0 to 255, to mask logits [N, 1, height / 4, width / 4]."""

    mean: Tensor
    std: Tensor
    positions: Tensor
    grid: Tensor
    prompt: Tensor

    @torch.no_grad()
    def __init__(self, sam: Any, canvas: tuple[int, int]) -> None:
        super().__init__()
        self.backbone, self.neck = sam.vision_encoder.backbone, sam.vision_encoder.neck.convs
        self.decoder, self.no_memory = sam.mask_decoder, sam.no_memory_embedding
        self.no_mask = sam.prompt_encoder.no_mask_embed.weight
        self.decoder.dynamic_multimask_via_stability = False  # the other masks are of parts, such as a coat
        # The last two stages attend in windows about as large as the whole crop, and would spend two thirds of their
        # attention on padding. So they attend to the whole crop.
        for block in self.backbone.blocks[self.backbone.stage_ends[1] + 2 :]:
            block.window_size = 0

        width, height = canvas
        left, top = ((_PICTURE_PX - side) // 64 * 32 for side in canvas)  # on the grid of the coarsest features

        def window(embedding: Tensor) -> Tensor:
            cell = _PICTURE_PX // embedding.shape[-1]
            return embedding[..., top // cell : (top + height) // cell, left // cell : (left + width) // cell]

        positions = self.backbone._get_pos_embed((_PICTURE_PX // 4,) * 2).permute(0, 3, 1, 2)
        size = canvas / (1 + 2 * MARGINS)
        corner = (left, top) + MARGINS * size
        box, chest = (torch.tensor(numbers).float() for numbers in ([*corner, *(corner + size)], corner + CHEST * size))
        is_person = torch.ones(1, 1, 1, dtype=torch.int)
        for name, tensor in {
            "mean": 255 * torch.tensor(_MEAN).view(3, 1, 1),
            "std": 255 * torch.tensor(_STD).view(3, 1, 1),
            "positions": window(positions).permute(0, 2, 3, 1),
            "grid": window(sam.get_image_wide_positional_embeddings()),
            "prompt": sam.prompt_encoder(chest.view(1, 1, 1, 2), is_person, box.view(1, 1, 4), None)[0],
        }.items():
            self.register_buffer(name, tensor.contiguous())

    def forward(self, images: Tensor) -> list[Tensor]:
        tokens = self.backbone.patch_embed((images - self.mean) / self.std) + self.positions  # [N, rows, columns, C]
        stages = []
        for number, block in enumerate(self.backbone.blocks):
            tokens = _pool_whole(block, tokens) if block.query_stride and not block.window_size else block(tokens)
            if number in self.backbone.stage_ends:
                stages.append(tokens.permute(0, 3, 1, 2))
        coarsest, coarse, fine, finest = (lateral(stage) for lateral, stage in zip(self.neck, reversed(stages)))
        embedding = coarse + functional.interpolate(coarsest, scale_factor=2.0) + self.no_memory.view(1, -1, 1, 1)
        masks, *_ = self.decoder(
            image_embeddings=embedding.contiguous(),
            image_positional_embeddings=self.grid.expand_as(embedding),
            sparse_prompt_embeddings=self.prompt.expand(images.shape[0], -1, -1, -1),
            dense_prompt_embeddings=self.no_mask.view(1, -1, 1, 1),
            multimask_output=False,
            high_resolution_features=[self.decoder.conv_s0(finest), self.decoder.conv_s1(fine)],
        )
        return [masks[:, 0]]


def _pool_whole(block: Any, tokens: Tensor) -> Tensor:
    """A block that halves the resolution, without windows. transformers does that only with them."""
    normed = block.layer_norm1(tokens)
    shortcut = functional.max_pool2d(block.proj(normed).permute(0, 3, 1, 2), 2).permute(0, 2, 3, 1)
    tokens = shortcut + block.attn(normed)
    return tokens + block.mlp(block.layer_norm2(tokens))


def read_model(folder: Path, attention: str = "sdpa") -> Any:
    from transformers import Sam2Model, logging

    logging.set_verbosity_error()  # it warns that the checkpoint also holds the layers for video
    logging.disable_progress_bar()
    loaded: Any = Sam2Model.from_pretrained(
        folder,
        local_files_only=True,
        use_kernels=False,  # they would be downloaded, and on a worker too
        dtype="float32",
        attn_implementation=attention,
        output_loading_info=True,
    )
    sam, report = loaded
    if report["missing_keys"]:  # transformers would fill them with random numbers
        raise GaitluError(f"it is not SAM 2: it has no {min(report['missing_keys'])}")
    return sam.eval()


def load_network(checkpoint: SamCheckpoint, canvas: tuple[int, int], device: str) -> TorchNetwork:
    with tempfile.TemporaryDirectory() as folder:
        for name, content in checkpoint.files.items():
            Path(folder, name).write_bytes(content)
        try:
            sam = read_model(Path(folder))
        except Exception as error:  # a damaged checkpoint can raise anything
            raise GaitluError(f"Cannot use the segmenter: {error}") from None
        return TorchNetwork(on_device(WindowSam(sam, canvas), device), device)


@torch.no_grad()
def _export(folder: Path, width: int, height: int) -> Export:
    import openvino

    # OpenVINO 2026.5 converts torch's fused attention wrongly where it has one head, as in the first block.
    network = WindowSam(read_model(folder, attention="eager"), (width, height)).eval()
    example = 255 * torch.rand(1, 3, height, width, generator=torch.Generator().manual_seed(0))
    model = openvino.convert_model(network, example_input=example, input=list(example.shape))
    exported = openvino_core().compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})([example.numpy()])[0]
    if (error := abs(exported - network(example)[0].numpy()).max()) > _MAX_EXPORT_ERROR:
        raise GaitluError(
            f"OpenVINO {openvino.__version__} gives other masks than torch (logits differ by {error:.2g})"
        )
    return {}, Graph.of(model, channels_first=True, mean=[0] * 3, std=[1 / 255] * 3)


if __name__ == "__main__":
    run_export(_export)
