"""Each way in which a user may load what bitfold wrote."""

import os
import sys
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from unittest import mock

import torch
import transformers
from bitfold.torch import empty_weights, load_into
from oracle import relative_l2
from transformers import AutoConfig
from transformers.quantizers import auto

os.environ["ORBITQUANT_KERNELS_AUTOFETCH"] = "0"  # or upstream would download its native kernels


def model_class(folder):
    return getattr(transformers, AutoConfig.from_pretrained(folder).architectures[0])


def from_pretrained(folder, kind=None):
    return (kind or model_class(folder)).from_pretrained(folder)


def plainly(folder, kind=None):
    """As for a user who has not imported orbitquant."""
    with mock.patch.dict(auto.AUTO_QUANTIZATION_CONFIG_MAPPING):
        auto.AUTO_QUANTIZATION_CONFIG_MAPPING.pop("orbitquant", None)
        return from_pretrained(folder, kind)


def with_bitfold(folder):
    with empty_weights():
        model = model_class(folder)._from_config(AutoConfig.from_pretrained(folder))
    return load_into(model, folder)


def with_quanto(folder):
    from optimum.quanto import QuantizedTransformersModel

    class Quantized(QuantizedTransformersModel):
        auto_class = SimpleNamespace(from_config=model_class(folder)._from_config)

    return Quantized.from_pretrained(folder)._wrapped


def with_orbitquant(folder):
    import orbitquant  # noqa: F401, since importing it registers the format

    return from_pretrained(folder)


def with_vptq(folder):
    # vptq imports this large package for one type annotation.
    sys.modules["sentence_transformers.SentenceTransformer"] = mock.MagicMock()
    import vptq
    from transformers.initialization import no_init_weights

    with mock.patch.object(transformers.modeling_utils, "no_init_weights", no_init_weights, create=True):
        return vptq.AutoModelForCausalLM.from_pretrained(str(folder), device_map={"": "cpu"})


# SlideSparse's own runtime needs a GPU. It builds on compressed-tensors, which loads what is not slid.
OWN_TOOLS = {
    "quanto": with_quanto,
    "orbitquant": with_orbitquant,
    "slidesparse": from_pretrained,
    "compressed-tensors": from_pretrained,
    "vptq": with_vptq,
}


@contextmanager
def quanto_unpacking_in_python():
    """Upstream's own fallback, in place of an extension that takes over a minute to compile."""
    from optimum.quanto.library.extensions import cpp

    fallback = partial(torch.ops.quanto.unpack.default._op_dk, torch._C.DispatchKey.CompositeExplicitAutograd)
    with mock.patch.object(cpp.ext, "_lib", SimpleNamespace(unpack=fallback)):
        yield


@torch.no_grad()
def output_of(model, inputs):
    dtype = next(each.dtype for each in model.parameters() if each.is_floating_point())
    return model(**{name: x.to(dtype) if x.is_floating_point() else x for name, x in inputs.items()})[0]


def advises_load_into(summary):
    return any("bitfold.torch.load_into" in note for note in summary["notes"])


def assert_right_or_raises(load, inputs, expected, tolerance):
    try:
        output = output_of(load(), inputs)
    except (AttributeError, ImportError, KeyError, RuntimeError, TypeError, ValueError):
        return
    assert relative_l2(output, expected) < tolerance


def assert_loads_rightly(bitfold, source, folder, options, inputs, expected, tolerance):
    """Compresses, verifies, and tries each way to load. Returns the summary."""
    summary = bitfold.json("compress", source, folder, "--method", *options)
    bitfold("verify", folder, "--source", source)
    assert relative_l2(output_of(with_bitfold(folder), inputs), expected) < tolerance
    assert_right_or_raises(partial(plainly, folder), inputs, expected, tolerance)
    if not advises_load_into(summary):
        with quanto_unpacking_in_python():
            assert relative_l2(output_of(OWN_TOOLS[summary["method"]](folder), inputs), expected) < tolerance
    return summary
