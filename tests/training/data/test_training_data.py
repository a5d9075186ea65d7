import datetime
from dataclasses import replace

import numpy as np
import pytest
import torch

from gaitlu.pipeline.errors import GaitluError
from gaitlu.pipeline.format.manifest import Seal
from gaitlu.training.data.batches import ClipBatches
from gaitlu.training.data.pictures import read_pictures, stack_clips, unpack_clips
from gaitlu.training.data.sampling import BatchSettings
from gaitlu.training.data.selection import DataSettings, TrainingSet
from gaitlu.training.data.torch_dataset import ClipDataset
from gaitlu.training.embedding import embed
from gaitlu.training.launch import train
from gaitlu.training.models import make_encoder
from gaitlu.training.models.encoder import Pictures
from gaitlu.training.recipes.catalogue import get_recipe
from gaitlu.training.trainer.processes import World
from support import make_sequence, stick_walker, write_dataset

GOFI = Pictures("gofi")


def training_set(*datasets, labelled=True, **settings):
    return TrainingSet(datasets, DataSettings(**settings), labelled, seed=0)


def ids(data):
    return set(data.column("id"))


@pytest.mark.parametrize("width", [44, 64])
@pytest.mark.parametrize("chosen", [["bits"], ["narrow"], ["bits", "narrow", "wide"]])
def test_every_stored_layout_reaches_the_model_as_the_same_pixels(chosen, width, tmp_path):
    wide = np.random.default_rng(0).integers(0, 256, (6, 64, 64), np.uint8)
    narrow = wide * ((np.arange(64) >= 10) & (np.arange(64) < 54))
    layouts = {"bits": (wide > 127) * np.uint8(255), "narrow": narrow, "wide": wide}
    dataset = write_dataset(tmp_path, [make_sequence(layouts[name], flow=False, id=name) for name in chosen])
    pictures, frames, margin = Pictures(width_px=width), np.array([1, 1, 4]), (64 - width) // 2
    packed = stack_clips([read_pictures(dataset, dataset.row_of(name), frames, pictures) for name in chosen], pictures)
    assert (packed.shape[-1] == 8) == (chosen == ["bits"])
    expected = [layouts[name][frames][..., margin : 64 - margin] / 255 for name in chosen]
    np.testing.assert_allclose(unpack_clips(packed, pictures), expected, atol=1e-6)


def test_gofi_of_a_still_pair_is_edges_and_opposite_motions_have_opposite_hues(tmp_path):
    frame = stick_walker(1, phase=1)[0]
    shifts = {"still": 0, "right": 2, "left": -2}
    pairs = [make_sequence(np.stack([frame, np.roll(frame, shift, 1)]), id=name) for name, shift in shifts.items()]
    dataset = write_dataset(tmp_path, pairs)

    def picture(name, pictures, mirror=False):
        return read_pictures(dataset, dataset.row_of(name), np.array([0]), pictures, mirror)[0].astype(float)

    still = picture("still", GOFI)
    assert set(np.unique(still)) == {0, 128}
    assert not np.ptp(still, axis=2).any()
    flow_alone = replace(GOFI, sigma=1)
    red, green, blue = picture("right", flow_alone).sum((0, 1))
    assert red > 3 * max(green, blue)
    for leftward in (picture("left", flow_alone), picture("right", flow_alone, mirror=True)):
        red, green, blue = leftward.sum((0, 1))
        assert min(green, blue) > 3 * red


def test_gei_is_the_mean_around_each_frame(dataset):
    silhouettes = dataset.silhouettes(0)
    found = read_pictures(dataset, 0, np.array([0, 5, len(silhouettes) - 1]), Pictures("gei", gei_frames=4))
    np.testing.assert_allclose(found, [silhouettes[s].mean(0) for s in np.s_[:4, 3:7, -4:]], atol=0.51)


@pytest.mark.parametrize("pairs", [True, False])
def test_processes_share_out_one_batch(pairs, dataset):
    def batch(world):
        return ClipBatches(training_set(dataset), BatchSettings(sequences=8, frames=3), GOFI, pairs, 0, world, 0.5)(3)

    whole, halves = batch(World()), [batch(World(rank=rank, size=2)) for rank in range(2)]
    assert torch.equal(torch.cat([half["clips"] for half in halves], 1), whole["clips"])
    assert torch.equal(halves[1]["labels"], whole["labels"])


def test_clips_come_from_the_sequences_that_their_labels_name(tmp_path):
    def marked(marks):
        return [make_sequence(np.full((9, 64, 64), m, np.uint8), flow=False, subject=f"s{m % 2}") for m in marks]

    data = training_set(
        write_dataset(tmp_path / "a", marked([1, 2, 3, 4])), write_dataset(tmp_path / "b", marked([7, 8]))
    )
    batch = ClipBatches(data, BatchSettings(frames=2), Pictures(), pairs=False)(0)
    marks = batch["clips"][0, :, 0, 0, 0]
    people = {frozenset(marks[batch["labels"] == label].tolist()) for label in range(4)}
    assert people == set(map(frozenset, [(1, 3), (2, 4), (7,), (8,)]))  # "s0" of two datasets is two people


def test_subjects_and_nested_shares_choose_the_sequences(dataset):
    assert sorted(training_set(dataset, subjects="001-002, 005").subjects) == ["001", "002", "005"]
    third, half = (training_set(dataset, labelled=False, sequence_share=share) for share in (1 / 3, 0.5))
    assert (len(third), len(half)) == (6, 9)
    assert ids(third) < ids(half)
    third, half = (training_set(dataset, subject_share=share) for share in (1 / 3, 0.5))
    assert (len(third.subjects), len(half.subjects), len(half)) == (2, 3, 9)
    assert ids(third) < ids(half)
    with pytest.raises(GaitluError, match="none of the training subjects of casia-a"):
        training_set(dataset, protocol="casia-a")


def test_unlabelled_and_tiny_sequences_are_left_out_and_counted(walks, tmp_path):
    unlabelled, blink = make_sequence(stick_walker(5)), make_sequence(stick_walker(1), subject="001")
    data = training_set(write_dataset(tmp_path / "mixed", [*walks, unlabelled, blink]))
    assert len(data) == len(walks)
    assert [note.partition(": ")[2] for note in data.notes] == [
        "1 sequences of under 3 frames.",
        "1 sequences with no subject.",
    ]
    with pytest.raises(GaitluError, match="needs subject labels"):
        training_set(write_dataset(tmp_path / "bare", [unlabelled]))


def test_a_sealed_dataset_trains_until_it_expires(walks, tmp_path):
    today = datetime.date.today()
    current = write_dataset(
        tmp_path / "a", walks, seal=Seal(purpose="", terms="", expires=today + datetime.timedelta(1))
    )
    expired = write_dataset(tmp_path / "b", walks, seal=Seal(purpose="", terms="", expires=datetime.date(2020, 2, 3)))
    assert train("gaitssb-demo", current, tmp_path / "run", steps=0).exists()
    for use in (
        lambda: train("gaitssb-demo", [current, expired], tmp_path / "no", steps=0),
        lambda: ClipDataset(expired),
    ):
        with pytest.raises(GaitluError, match="until 2020-02-03"):
            use()


@pytest.mark.parametrize("name", ["gaitssb-small", "gofn-small", "deepgaitv2-casia-b"])
def test_embedding_in_batches_equals_one_sequence_at_a_time(name, tiny, walks, device, tmp_path):
    dataset = write_dataset(tmp_path, [*walks, make_sequence(stick_walker(1))])
    encoder = make_encoder(get_recipe(name).changed(tiny(name)).model.model_dump(), pretraining=False)
    encoder(torch.stack([ClipDataset(dataset, 3, encoder.pictures)[row]["clip"] for row in range(2)]))  # sets norms
    found = embed(encoder, dataset, device)
    assert encoder.cpu().training
    with torch.no_grad():
        alone = [encoder.eval()(item["clip"][None])[0] for item in ClipDataset(dataset, None, encoder.pictures)]
    np.testing.assert_allclose(found.embeddings, np.stack(alone), atol=1e-5)
    assert found.id.tolist() == dataset.column("id").tolist()


def test_clip_dataset_feeds_a_data_loader(dataset):
    clips = ClipDataset(dataset, frames=12)
    batch = next(iter(torch.utils.data.DataLoader(clips, batch_size=len(clips))))
    assert batch["clip"].shape == (18, 12, 64, 44)
    assert clips.subjects[batch["label"]].tolist() == dataset.column("subject").tolist()
    row = int(dataset.frames.argmax())
    whole = dataset.silhouettes(row)[..., 10:54] / 255
    assert any(np.array_equal(batch["clip"][row], whole[start : start + 12]) for start in range(len(whole)))
