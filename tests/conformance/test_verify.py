"""Whatever the upstream tools wrote must verify clean, by itself and against its source."""

import json

import pytest


def folders(shared, method):
    found = sorted(path.parent for path in (shared / "conformance" / method).glob("*/checkpoint"))
    assert found
    return found


@pytest.mark.parametrize("method", ["orbitquant", "quanto", "slidesparse", "vptq"])
def test_upstream_checkpoints(bitfold, shared, method):
    for case in folders(shared, method):
        source = case / "source"
        if not source.is_dir():
            name = json.loads((case / "case.json").read_text())["source"]
            source = shared / "conformance" / "sources" / name / "checkpoint"
        result = bitfold.json("verify", case / "checkpoint", "--source", source)
        assert (result["ok"], result["problems"], result["method"]) == (True, [], method), case
        assert len(result["layers"]) >= result["module_count"] > 0


def test_their_sources(bitfold, shared):
    sources = [*shared.glob("conformance/sources/*/checkpoint"), *shared.glob("conformance/*/*/source")]
    methods = {bitfold.json("verify", source)["method"] for source in sources}
    assert methods >= {"dense", "compressed-tensors"}
