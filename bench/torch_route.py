"""What `bitfold.torch.calibrate` gains for a speech model and a vision model, on unseen samples."""

import argparse
import io
import subprocess
import tempfile
import wave
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from bitfold import compress
from bitfold.torch import calibrate, compare
from engines import BUILD, print_table
from PIL import Image
from scipy.signal import resample_poly
from transformers import ViTForImageClassification, WhisperForConditionalGeneration, WhisperProcessor

WHISPER, VIT = "openai/whisper-tiny", "google/vit-base-patch16-224"
METHODS = ["quanto:qint4", "orbitquant:w4a8"]
Sample = dict[str, torch.Tensor]


def speech(sentences: list[str], voice: str) -> Iterator[Sample]:
    processor = WhisperProcessor.from_pretrained(WHISPER)
    for sentence in sentences:
        command = ["espeak-ng", "--stdout", "-v", voice]
        spoken = subprocess.run(command, input=sentence.encode(), capture_output=True, check=True).stdout
        with wave.open(io.BytesIO(spoken)) as file:
            levels = np.frombuffer(file.readframes(len(spoken)), np.int16)
            sound = resample_poly(levels / 2**15, 16000, file.getframerate())
        inputs = processor(audio=sound, text=sentence, sampling_rate=16000, return_tensors="pt")
        yield {"input_features": inputs.input_features, "decoder_input_ids": inputs.labels}


def crops(photographs: list[Path]) -> Iterator[Sample]:
    for path in photographs:
        pixels = torch.tensor(np.asarray(Image.open(path).convert("RGB"))).permute(2, 0, 1) / 127.5 - 1
        side = min(pixels.shape[1:]) * 3 // 4
        corners = torch.stack([pixels[:, :side, :side], pixels[:, -side:, -side:]])
        yield {"pixel_values": torch.nn.functional.interpolate(corners, 224, mode="bilinear", antialias=True)}


def rows_of(
    name: str, model: torch.nn.Module, seen: list[Sample], unseen: list[Sample]
) -> Iterator[list[str]]:
    with tempfile.TemporaryDirectory(dir=BUILD) as scratch:
        statistics, out = Path(scratch) / "statistics.safetensors", Path(scratch) / "out"
        calibrate(model, seen, statistics)
        for method in METHODS:
            errors = []
            for given in (None, statistics):
                compress(name, out, method, statistics=given, force=True)
                errors.append(compare(model, out, unseen)["relative_error"])
            ratio = (errors[1] / errors[0]) ** 2
            yield [name, f"`{method}`", *(f"{error:.3f}" for error in errors), f"**{ratio:.2f}**"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="espeak-ng reads its sentences aloud")
    parser.add_argument("photographs", type=Path, help="a folder of them; every fourth is only scored")
    options = parser.parse_args()
    sentences = [each for each in options.text.read_text().split(" . ") if 200 < len(each) < 300]
    whisper = WhisperForConditionalGeneration.from_pretrained(WHISPER)
    rows = [
        *rows_of(WHISPER, whisper, [*speech(sentences[:24], "en-us")], [*speech(sentences[-4:], "en+f3")])
    ]
    vit = ViTForImageClassification.from_pretrained(VIT)
    photographs = sorted(options.photographs.iterdir())
    unseen = photographs[::4]
    rows += rows_of(
        VIT, vit, [*crops([each for each in photographs if each not in unseen])], [*crops(unseen)]
    )
    print_table("Relative error of the logits", "Model|Method|Plain|Calibrated|Squared, the ratio", rows)


if __name__ == "__main__":
    main()
