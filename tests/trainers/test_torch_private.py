"""If one of these fails after an upgrade of torch, a private name has changed: mend `trainers/torch_private.py`."""

import re
from pathlib import Path

import pytest
import torch

from adloom.trainers import torch_private


def test_torch_says_whether_the_processor_has_bfloat16():
    assert isinstance(torch_private.cpu_has_bfloat16(), bool)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this build of torch has no oneDNN")
@pytest.mark.parametrize("bias", [torch.randn(3), None])
def test_the_linear_layer_of_onednn_is_the_public_one(bias):
    x, weight = torch.randn(5, 4), torch.randn(3, 4)
    expected = torch.nn.functional.linear(x, weight, bias)
    torch.testing.assert_close(torch_private.onednn_linear(x, weight, bias), expected)


def test_several_tensors_are_copied_at_once():
    targets, sources = [torch.zeros(2), torch.zeros(3, 1)], [torch.randn(2), torch.randn(3, 1)]
    torch_private.copy_each(targets, sources)
    torch.testing.assert_close(targets, sources)


def test_a_compilers_error_is_found_inside_torchs():
    cause = RuntimeError("no compiler")

    def failing(graph, inputs):
        raise cause

    with pytest.raises(Exception, match="no compiler") as raised:
        torch.compile(lambda x: x + 1, backend=failing)(torch.zeros(1))
    torch.compiler.reset()
    assert torch_private.cause_of_compile_error(raised.value) is cause


def test_no_other_module_uses_a_private_name_of_torch():
    private_name = re.compile(r"\b(torch|nn|dist)(\.\w+)*\._(?!_)|\b_weight=")
    home = Path(torch_private.__file__)
    assert [file for file in home.parent.rglob("*.py") if private_name.search(file.read_text())] == [home]
