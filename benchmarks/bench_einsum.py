"""`einsum` beside ``np.einsum(optimize=True)`` and `torch.einsum`, in float32."""

from functools import partial

import numpy as np
import pytest
from support import normal, same

import tensorkit as tk

# The subscripts, and the size of each letter in the order in which they first appear.
CASES = {
    "attention scores": ("bqhd,bkhd->bhqk", (8, 128, 8, 64, 128)),
    "attention values": ("bhqk,bkhd->bqhd", (8, 8, 128, 128, 64)),
    "attention heads": ("btm,mhd->bhtd", (8, 128, 256, 8, 32)),
    "bilinear layer": ("bi,oij,bj->bo", (256, 64, 32, 64)),
    "quadratic forms": ("bi,ij,bj->b", (4096, 64, 64)),
    "many small products": ("bij,bjk->bik", (20_000, 4, 4, 4)),
    "many small, transposed": ("bij,bkj->bik", (5000, 12, 12, 12)),
    "many matrices by vectors": ("bij,bj->bi", (20_000, 8, 8)),
    "4-index transform": ("pi,qj,ijkl,rk,sl->pqrs", (32,) * 8),
    "4-index, interleaved": ("aibj,icjd->acbd", (24,) * 6),
}


def operands_of(subscripts, sizes):
    terms = subscripts.partition("->")[0].split(",")
    size = dict(zip(dict.fromkeys("".join(terms)), sizes, strict=True))
    return [normal(*map(size.get, term), seed=i, dtype="f4") for i, term in enumerate(terms)]


def contraction(library, subscripts, operands):
    if library == "tensorkit":
        return partial(tk.einsum, subscripts, *operands)
    if library == "NumPy":
        return partial(np.einsum, subscripts, *operands, optimize=True)
    torch = pytest.importorskip("torch")
    return partial(torch.einsum, subscripts, *map(torch.from_numpy, operands))


@pytest.mark.parametrize("library", ["tensorkit", "NumPy", "PyTorch"])
@pytest.mark.parametrize("case", CASES)
def test_einsum(measure, case, library):
    subscripts, operands = CASES[case][0], operands_of(*CASES[case])
    result = measure("einsum", case, library, contraction(library, subscripts, operands))
    same(tk.einsum(subscripts, *operands), np.asarray(result), 1e-4)
