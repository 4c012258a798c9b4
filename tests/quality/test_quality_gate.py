"""A few recipes of each method on a real model. Their KL may not move by a tenth, either way, unnoticed."""

import pytest

TOLERANCE = 0.1
SCORED_TOKENS = 2048
CALIBRATION_TOKENS = 4096

RECORDED_KL = {
    "gguf:IQ4_NL --effort none": 0.136,
    "gguf --bits 5": 0.0381,
    "compressed-tensors --effort quick": 0.114,
    "quanto:qint4 --effort normal": 0.0876,
    "quanto:qint8": 0.00249,
    "quanto:qint4": 0.370,
    "quanto:qint4 --rounding gptq": 0.113,
    "orbitquant:w4a4": 0.696,
    "orbitquant:w4a8": 0.340,
    "orbitquant:w4a8 --rounding gptq": 0.102,
    "slidesparse:2:8": 0.522,
    "slidesparse:2:8 --mode sparsegpt": 0.181,
    "vptq --bits 3 --effort quick": 0.486,
}


@pytest.fixture(scope="module")
def rows(bitfold, shared, real_model):
    # Each instruction set rounds activations in its own way, and this is the one that was recorded.
    isa = ["--isa", "avx2"] if "avx2" in bitfold.json("info")["isas"] else []
    report = bitfold.json(
        *["compare", real_model, *(word for recipe in RECORDED_KL for word in ["--method", recipe])],
        *["--text", shared / "text/wikitext2-test.txt", "--max-tokens", SCORED_TOKENS],
        *["--calibration", shared / "text/wikitext2-valid.txt", "--calibration-tokens", CALIBRATION_TOKENS],
        *isa,
    )
    return {row["method"]: row for row in report["rows"]}


@pytest.mark.parametrize("recipe", RECORDED_KL)
def test_kl_is_as_recorded(rows, recipe):
    assert rows[recipe]["error"] is None
    assert rows[recipe]["kl"] == pytest.approx(RECORDED_KL[recipe], rel=TOLERANCE)
