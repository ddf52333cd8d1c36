"""PaddleSpeech's text to speech: acoustic models, vocoders and their discriminators."""

import importlib

import numpy as np
from cases import Case, floats, integers

PACKAGES = ["paddlespeech.t2s.models"]
UNUSED = """
    ToJyutping g2pM g2p_en h5py inflect jieba librosa numba opencc ppdiffusers praatio
    pypinyin pypinyin_dict pyworld soundfile loguru resampy braceexpand editdistance
    ffmpeg ffmpy flatten_dict kaldiio nara_wpe pathos python_speech_features sacrebleu textgrid
""".split()

MELS = 10
POSTNET = {"postnet_layers": 2, "postnet_chans": 16}
SMALL = dict(adim=32, aheads=2, elayers=1, eunits=32, dlayers=1, dunits=32, **POSTNET)
DURATIONS = np.array([[2, 1, 3, 2, 2, 2], [3, 1, 2, 2, 0, 0]])


def prepare():
    paddle = importlib.import_module("paddle")
    if paddle.Tensor.__module__.startswith("paddle"):  # Its own fail on shape [1], with NumPy 2.4.
        paddle.Tensor.__int__ = paddle.Tensor.__index__ = lambda x: int(x.numpy().item())


def model(path, inputs, *arguments, training=False, **settings):
    module, _, name = f"paddlespeech.t2s.models.{path}".rpartition(".")

    def build():
        made = getattr(importlib.import_module(module), name)(*arguments, **settings)
        for order in getattr(getattr(made, "decoder", None), "perms", ()):
            delattr(made.decoder, order.name)  # WaveFlow's key for it differs from run to run.
        return made

    return name, Case(build, inputs, training=training, native=name == "MelGANGenerator")


def texts():
    return [1 + integers(18, 2, 6), np.array([6, 4])]


def utterances():
    return [*texts(), floats(2, 12, MELS), np.array([12, 8])]


def with_prosody():
    return [*utterances(), DURATIONS, floats(2, 6, 1), floats(2, 6, 1, seed=1)]


def mels():
    return [floats(2, MELS, 12)]


def audio():
    return [floats(2, 1, 256)]


# Paddle's recurrent layers have a gradient only in training mode.
MODELS = dict(
    [
        model("FastSpeech2", with_prosody, 20, MELS, **SMALL),
        model(
            "SpeedySpeech",
            lambda: [texts()[0], integers(4, 2, 6), DURATIONS],
            20,
            16,
            3,
            [1, 3],
            16,
            16,
            tone_size=4,
        ),
        # Their prenets drop out in either mode.
        model("TransformerTTS", utterances, 20, MELS, 16, 1, 16, dprenet_layers=0, **SMALL),
        model(
            "Tacotron2",
            utterances,
            20,
            MELS,
            16,
            1,
            16,
            1,
            16,
            dunits=16,
            prenet_layers=0,
            dropout_rate=0.0,
            zoneout_rate=0.0,
            training=True,
            **POSTNET,
        ),
        model("vits.text_encoder.TextEncoder", texts, 20, 32, 2, 32, 2, use_conformer_conv=True),
        model("HiFiGANGenerator", mels, MELS, channels=32),
        model("HiFiGANMultiPeriodDiscriminator", audio, [2, 3]),
        model("MelGANGenerator", mels, MELS, channels=64, upsample_scales=[4, 2]),
        model("MelGANMultiScaleDiscriminator", audio, scales=2, downsample_scales=[4, 2]),
        model(
            "PWGGenerator",
            lambda: [floats(2, 1, 64), *mels()],
            layers=6,
            aux_channels=MELS,
            upsample_scales=[4, 2],
        ),
        model(
            "ConditionalWaveFlow",
            lambda: [floats(2, 160), *mels()],
            [4, 4],
            2,
            8,
            8,
            8,
            MELS,
            (3, 3),
        ),
        model(
            "WaveRNN",
            lambda: [floats(2, 32), *mels()],
            16,
            16,
            4,
            2,
            [2, 2],
            MELS,
            16,
            16,
            2,
            4,
            training=True,
        ),
    ]
)
