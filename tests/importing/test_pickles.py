import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from gaitlu.importing.pickles import dump_array, load_array

quick = settings(derandomize=True, max_examples=60, deadline=None)
numbers = arrays.arrays(st.sampled_from(["u1", "?", "<f4", ">i2"]), arrays.array_shapes(min_side=0, max_side=3))


@quick
@given(numbers, st.integers(0, 5), st.booleans())
def test_every_protocol_and_memory_order_is_read(array, protocol, transposed):
    array = array.T if transposed else array
    np.testing.assert_array_equal(load_array(pickle.dumps(array, protocol)), array, strict=True)


def test_a_list_of_frames_is_stacked():
    frames = np.arange(24, dtype=np.uint8).reshape(2, 3, 4)
    np.testing.assert_array_equal(load_array(pickle.dumps(list(frames))), frames, strict=True)


def test_what_we_write_names_no_module_that_numpy_1_lacks():
    array = np.arange(60, dtype=np.uint8).reshape(3, 4, 5)[..., 1:4]
    content = dump_array(array)
    assert b"_core" not in content
    for loaded in pickle.loads(content), load_array(content):
        np.testing.assert_array_equal(loaded, array, strict=True)
    assert pickle.loads(content).flags.writeable


@quick
@given(st.data())
def test_a_cut_pickle_is_a_value_error(data):
    content = pickle.dumps(np.zeros((2, 3), np.uint8))
    with pytest.raises(ValueError, match="it is"):
        load_array(content[: data.draw(st.integers(0, len(content) - 1))])
