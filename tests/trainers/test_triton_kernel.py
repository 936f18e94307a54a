"""The GPU's table kernel without a GPU: in Triton's interpreter, and compiled for an H100."""

import os
import subprocess
import sys

import pytest

pytest.importorskip("triton", reason="only CUDA builds of torch bring Triton")

INTERPRETED = """
import torch
from adloom.trainers.tables.adagrad import EPSILON, Occurrences, RowAdagrad
from adloom.trainers.tables.kernel_gpu import update_rows
from adloom.trainers.tables.priors import Prior

for width, fields in [(1, 1), (17, 5), (70, 5)]:
    states = []
    for with_triton in (True, False):
        torch.manual_seed(0)
        rows = RowAdagrad(torch.randn(60, width), rate=0.1, prior=Prior([20, 40], 5.0, "cpu"), shares=torch.rand(60))
        rows.squares[7] = torch.inf
        for count in (5, 205):
            ids = (60 ** torch.rand(count) - 1).long()
            touched = ids, torch.randint(9, (count,)), torch.randn(count), torch.randn(9, width)
            state = rows.prior.strengths, rows.shares, rows.prior.information, rows.squares
            if with_triton:
                update_rows(0.1, EPSILON, rows.weight.data, *touched, *state, fields=fields)
            else:
                rows._update_with_torch(Occurrences(*touched))
        states.append([rows.weight, *state])
    torch.testing.assert_close(*states, rtol=1e-4, atol=1e-5)
"""

COMPILED = """
import triton
from triton.backends.compiler import GPUTarget
from adloom.trainers.tables import kernel_gpu as module

constants = {"width": 1098, "block": module.BLOCK, "columns": module.COLUMNS, "precision": module.PRECISION}
types = {"ids": "*i64", "sources": "*i64", "count": "i32", "fields": "i32", "rate": "fp32", "epsilon": "fp32"}
for kernel in (module._measure, module._move):
    signature = {name: "constexpr" if name in constants else types.get(name, "*fp32") for name in kernel.arg_names}
    given = {name: value for name, value in constants.items() if name in signature}
    source = triton.compiler.ASTSource(kernel, signature, given)
    assert triton.compile(source, GPUTarget("cuda", 90, 32), {"num_warps": module.WARPS}).asm["cubin"]
"""


def run_python(program, home, *, interpreted):
    """Triton decides on import whether to interpret, so each way needs a process of its own."""
    environment = os.environ | {"TRITON_INTERPRET": str(int(interpreted)), "TRITON_HOME": str(home)}
    return subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True, timeout=600)


def test_the_interpreted_kernel_takes_the_plain_step(tmp_path):
    done = run_python(INTERPRETED, tmp_path, interpreted=True)
    assert done.returncode == 0, done.stderr


def test_the_kernel_compiles_for_a_wide_table(tmp_path):
    done = run_python(COMPILED, tmp_path, interpreted=False)
    assert done.returncode == 0, done.stderr
