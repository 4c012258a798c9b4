"""A real model whose widths take K blocks, in llama.cpp."""

import peer


def test_a_model_of_k_blocks(bitfold, forward, fetch_model, shared, tmp_path):
    source = fetch_model("HuggingFaceTB/SmolLM2-1.7B-Instruct")
    peer.assert_runs_real_model(bitfold, forward, source, shared, tmp_path / "model.gguf")
