"""The names that `import gaitlu` offers."""

import subprocess
import sys

import pytest

import gaitlu


def test_importing_and_reading_a_dataset_load_neither_torch_nor_ray():
    script = (
        "import sys, gaitlu; assert 'numpy' not in sys.modules;"
        "gaitlu.Dataset, gaitlu.evaluate; assert not {'torch', 'ray'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-P", "-c", script], check=True)


@pytest.mark.parametrize("name", gaitlu.__all__)
def test_every_name_resolves_to_what_it_says(name):
    assert getattr(gaitlu, name).__name__ == name
    assert name in dir(gaitlu)


def test_a_misspelt_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="Datset"):
        _ = gaitlu.Datset
