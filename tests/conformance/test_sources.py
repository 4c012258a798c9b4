"""The decoder against transformers' outputs for tiny dense checkpoints."""

import pytest
from oracle import expected_outputs, relative_l2


@pytest.mark.parametrize("name", ["llama", "qwen2", "qwen3-base", "bitnet"])
def test_outputs(bitfold, forward, shared, name):
    case = shared / "conformance" / "sources" / name
    ids, expected = expected_outputs(case)
    for isa in bitfold.json("info")["isas"]:
        assert relative_l2(forward(case / "checkpoint", ids, "--isa", isa, "--exact"), expected) < 1e-4
        assert relative_l2(forward(case / "checkpoint", ids, "--isa", isa), expected) < 0.03
