"""A diffusion transformer that upstream compressed, run by diffusers on bitfold's kernels."""

import json

import pytest
import torch
from oracle import load_weights, relative_l2
from safetensors.torch import load_file


@pytest.mark.parametrize("exact", [True, False])
def test_flux_runs_through_load_into(shared, exact):
    from bitfold.torch import Linear, empty_weights, load_into
    from diffusers import FluxTransformer2DModel

    case = shared / "conformance" / "orbitquant" / "w4a4-flux-artifact"
    facts = json.loads((case / "case.json").read_text())
    with empty_weights():
        model = FluxTransformer2DModel.from_config(FluxTransformer2DModel.load_config(case / "source"))
    load_into(model, case / "checkpoint", exact=exact)

    stored = load_weights(case / "checkpoint")
    packed = {name.rpartition(".")[0] for name in stored if ".packed_weight" in name}
    adaln = {name for name in packed if f"{name}.scales" in stored}
    assert {name for name, module in model.named_modules() if isinstance(module, Linear)} == packed

    expected = load_file(case / "expected.safetensors")
    layers = [name.removeprefix("y.") for name in expected if name.startswith("y.")]
    assert adaln.intersection(layers)
    for name in layers:
        tolerance = facts["adaln_rel_l2"] if name in adaln else facts["layer_rel_l2"] if exact else 0.01
        assert (
            relative_l2(model.get_submodule(name)(expected[f"x.{name}"]), expected[f"y.{name}"]) < tolerance
        )

    torch.manual_seed(0)
    config = model.config
    inputs = {
        "hidden_states": torch.randn(1, 16, config.in_channels),
        "encoder_hidden_states": torch.randn(1, 5, config.joint_attention_dim),
        "pooled_projections": torch.randn(1, config.pooled_projection_dim),
        "timestep": torch.tensor([0.5]),
        "img_ids": torch.rand(16, 3),
        "txt_ids": torch.zeros(5, 3),
    }
    dense = FluxTransformer2DModel.from_pretrained(case / "source", torch_dtype=torch.float32)
    with torch.no_grad():
        # Four bits on both sides of each product cost about 14% there.
        assert 0 < relative_l2(model(**inputs).sample, dense(**inputs).sample) < 0.2
