"""Transcribes a 16-bit WAV file with Whisper."""

import argparse
import wave

import torch
import torch.nn.functional as F
from transformers import pipeline

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("recording")
parser.add_argument("--model", default="openai/whisper-tiny")
options = parser.parse_args()

with wave.open(options.recording) as recording:
    if recording.getsampwidth() != 2:
        parser.error("the recording must have 16-bit samples")
    frames = bytearray(recording.readframes(recording.getnframes()))
    channels, rate = recording.getnchannels(), recording.getframerate()
sound = torch.frombuffer(frames, dtype=torch.int16).view(-1, channels).float().mean(1) / 2**15

transcribe = pipeline("automatic-speech-recognition", options.model, device="tpu")
ratio = transcribe.feature_extractor.sampling_rate / rate
sound = F.interpolate(sound[None, None], scale_factor=ratio, mode="linear").flatten()
print(transcribe(sound.numpy(), return_timestamps=True)["text"].strip())
