"""Reading the GaitSSB checkpoints of OpenGait (Fan et al., CVPR 2023)."""

import re
from typing import Any

from torch import Tensor

from gaitlu.training.models.gaitssb import OPENGAIT_MODEL

# Applied in order, each to the result of the last.
_RENAMES = (
    (r"^Backbone\.forward_block\.conv1\.conv", "backbone.0.0"),
    (r"^Backbone\.forward_block\.bn1", "backbone.0.1"),
    (r"^Backbone\.forward_block\.layer(\d)\.0", r"backbone.\1"),
    (r"\.downsample\.", ".shortcut."),
    (r"\.bn(\d)\.", r".norm\1."),
    (r"\.bn1d\.", "."),
    (r"\.fc_bin$", ".weight"),
    (r"^head0", "head"),
)


def convert_opengait(state: dict[str, Tensor]) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """As much of a recipe as the weights show, and the weights under our names.

    Widths are read from the shapes. Strides leave no trace there, and are taken to be those of OpenGait's configs.
    """
    weights = {}
    for name, values in state.items():
        for pattern, replacement in _RENAMES:
            name = re.sub(pattern, replacement, name)
        weights[f"encoder.{name}"] = values
    model = OPENGAIT_MODEL.changed(
        {
            "widths": [len(weights[f"encoder.backbone.{block}.conv1.weight"]) for block in (1, 2, 3, 4)],
            "embedding_width": weights["encoder.projector.0.weight"].shape[2],
        }
    )
    objective = "supervised" if "encoder.head.weight" in weights else "contrastive"
    return {"name": "opengait", "objective": objective, "model": model.model_dump(mode="json")}, weights
