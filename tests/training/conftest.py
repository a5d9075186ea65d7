import pytest
import torch

from support import make_sequence, stick_walker, write_dataset


@pytest.fixture(autouse=True)
def _repeatable():
    torch.set_num_threads(1)
    torch.manual_seed(0)


@pytest.fixture(params=["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])
def device(request, monkeypatch):
    """Each device that there is. TF32 is off, so that a GPU can be held to the CPU's results."""
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    return torch.device(request.param)


@pytest.fixture(scope="session")
def walks():
    """Six subjects of different builds, with three walks of different lengths each."""
    return [
        make_sequence(
            stick_walker(10 + 3 * walk + subject, girth=3 + subject, stride=18 - 2 * subject, period=9, phase=walk),
            id=f"{subject}{walk}".zfill(16),
            subject=f"{subject + 1:03}",
            condition=f"walk{walk}",
            view="090",
        )
        for subject in range(6)
        for walk in range(3)
    ]


@pytest.fixture(scope="session")
def dataset(walks, tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("walks") / "dataset", walks)


@pytest.fixture(scope="session")
def tiny():
    """Settings that make a recipe's step take milliseconds."""

    def settings(name, **changes):
        model = {"widths": [4, 8], "strides": [2, 2], "stem_stride": 2, "bins": [4]}
        if name.startswith("gofn"):
            model = {"widths": [[4, 4], [4, 8]], "stem_stride": 2, "heads": 2, "feed_forward_width": 8}
        if name.startswith(("gaitbase", "deepgaitv2")):
            model = {"widths": [8, 8], "depths": [1, 1], "strides": [4, 2], "bins": [4]}
        return {
            "model": model | {"embedding_width": 8},
            "batch": {"sequences": 8, "sequences_per_subject": 2, "frames": 3},
            "loop": {"steps": 6, "precision": "fp32", "compile": False, "loader_workers": 0, "log_every_steps": 1},
            "optimiser.warmup_steps": 0,
        } | {key.replace("__", "."): value for key, value in changes.items()}

    return settings
