import io
import os
import pickle
import zipfile

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import voxmill
from voxmill._formats.torch_files import read_tensor, tensor_bytes

BLOCK = torch.arange(60.0).reshape(3, 4, 5) - 7.25
TENSORS = {
    "plain": BLOCK,
    "a slice of a batch": BLOCK[1, :, :3],
    "transposed": BLOCK[2].T,
    "expanded": BLOCK[0, 0].expand(3, 5),
    "scalar": BLOCK[1, 1, 1],
    "empty": BLOCK[:0],
    "parameter": torch.nn.Parameter(BLOCK),
    "large": torch.arange(70000.0),
    **{
        str(t): BLOCK.to(t)
        for t in (torch.float64, torch.float16, torch.int64, torch.int32, torch.bool)
    },
}


def saved(value, old=False, **options):
    file = io.BytesIO()
    torch.save(value, file, _use_new_zipfile_serialization=not old, **options)
    return file.getvalue()


@pytest.mark.parametrize("old", [False, True], ids=["zip", "before 1.6"])
@pytest.mark.parametrize("name", TENSORS)
def test_what_torch_saves_is_read(name, old):
    for protocol in (2, 4):
        found = read_tensor(saved(TENSORS[name], old, pickle_protocol=protocol), "x.pt")
        np.testing.assert_array_equal(found, TENSORS[name].detach().numpy(), strict=True)


def test_bfloat16_widens():
    np.testing.assert_array_equal(
        read_tensor(saved(BLOCK.bfloat16()), "x"), BLOCK.bfloat16().float()
    )


@pytest.mark.parametrize("name", TENSORS)
def test_torch_loads_what_is_written_with_weights_only(name):
    expected = TENSORS[name].detach()
    loaded = torch.load(io.BytesIO(tensor_bytes(expected.numpy())), weights_only=True)
    assert loaded.dtype == expected.dtype
    assert torch.equal(loaded, expected)


@pytest.mark.parametrize("old", [False, True])
def test_pickled_code_is_refused_by_name_and_not_run(tmp_path, old):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    for data in (saved(Payload(), old), pickle.dumps(Payload(), 2)):
        with pytest.raises(voxmill.DataError, match=r"x\.pt .*mkdir.*runs no pickled code"):
            read_tensor(data, "x.pt")
    assert not (tmp_path / "ran").exists()


def test_other_contents_are_named():
    with pytest.raises(voxmill.DataError, match="holds a dict, not one tensor"):
        read_tensor(saved({"a": BLOCK}), "x.pt")
    with pytest.raises(voxmill.DataError, match=r"torch\.save did not write it"):
        read_tensor(b"hello", "x.pt")


def test_a_shape_beyond_its_storage_is_refused():
    file = io.BytesIO()
    with (
        zipfile.ZipFile(io.BytesIO(saved(torch.zeros(9)))) as good,
        zipfile.ZipFile(file, "w") as bad,
    ):
        for name in good.namelist():
            bad.writestr(name, good.read(name).replace(b"K\t\x85", b"K\xff\x85"))
    with pytest.raises(voxmill.DataError, match=r"shape \(255,\) does not fit its 9"):
        read_tensor(file.getvalue(), "x.pt")


@pytest.mark.parametrize("old", [False, True])
def test_a_file_cut_anywhere_is_refused(old):
    data = saved(BLOCK[0], old)
    for length in range(len(data)):
        with pytest.raises(voxmill.DataError):
            read_tensor(data[:length], "x.pt")


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@settings(max_examples=600)
@given(st.booleans(), st.lists(st.tuples(st.integers(0, 5000), st.integers(0, 255)), max_size=3))
def test_damage_gives_an_array_or_a_data_error(old, changes):
    data = bytearray(saved(BLOCK[0, 0].clone(), old))
    for position, byte in changes:
        data[position % len(data)] = byte
    try:
        outcome = read_tensor(bytes(data), "x.pt")
    except voxmill.DataError as error:
        outcome = str(error)
    assert isinstance(outcome, np.ndarray) or outcome.startswith("x.pt cannot be read")
