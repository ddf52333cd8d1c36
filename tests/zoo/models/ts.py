"""PaddleTS: the networks of its estimators, given what `fit` would have found in a data set."""

import collections.abc
import importlib

from cases import Case, floats, integers

PACKAGES = ["paddlets.models"]
UNUSED = """
    IPython chinese_calendar docx more_itertools optuna pyod pywt ray seaborn shap statsmodels
""".split()

PAST, FUTURE = 24, 8
FOUND = {
    **dict.fromkeys(["target_dim", "known_num_dim", "known_cov_dim"], 2),
    **dict.fromkeys(["observed_num_dim", "observed_cov_dim", "observed_dim", "feature_dim"], 3),
    **dict.fromkeys(["known_cat_dim", "observed_cat_dim", "static_cat_dim", "static_num_dim"], 0),
    "observed_cat_cols": {},
    "input_dim": 7,
    "input_lens": PAST,
}


def prepare():
    collections.Iterable = collections.abc.Iterable  # as before Python 3.10
    paddle = importlib.import_module("paddle")

    def spread(low, high, shape):  # Informer samples keys in either mode.
        return low + (paddle.arange(shape[0] * shape[1]) * 7 % (high - low)).reshape(shape)

    paddle.randint = spread


def batch():
    series = {
        "past_target": floats(4, PAST, 2),
        "future_target": floats(4, FUTURE, 2),
        "known_cov_numeric": floats(4, PAST + FUTURE, 2),
        "observed_cov_numeric": floats(4, PAST, 3),
    }
    return [series | {"features": floats(4, PAST, 3), "label": integers(3, 4)}]


def model(task, name, *lengths, training=False, **settings):
    def build():
        estimator = getattr(importlib.import_module(f"paddlets.models.{task}"), name)
        made = estimator(*lengths, **settings)
        sizes = ["known_cat_size", "observed_cat_size", "static_cat_size"]
        made._fit_params = FOUND | dict.fromkeys(sizes, [] if name == "TFTModel" else {})
        made._n_classes = 3
        return made._init_network()

    return name, Case(build, batch, training=training, native=name == "NBEATSModel")


def forecaster(name, **settings):
    return model("forecasting", name, PAST, FUTURE, **settings)


# Paddle's recurrent layers have a gradient only in training mode.
MODELS = dict(
    [
        forecaster("RNNBlockRegressor", rnn_type_or_module="LSTM", hidden_size=16, training=True),
        forecaster("LSTNetRegressor", skip_size=4, dropout_rate=0.0, training=True),
        forecaster("NBEATSModel", generic_architecture=False, layer_widths=32),
        forecaster("NHiTSModel", layer_widths=32),
        forecaster("TCNRegressor"),
        forecaster("TransformerModel", num_encoder_layers=1, num_decoder_layers=1),
        forecaster("InformerModel", d_model=32, ffn_channels=32),
        forecaster("TFTModel", hidden_size=16, training=True),
        forecaster("SCINetModel", num_level=2),
        model("anomaly", "AutoEncoder", PAST, ed_type="CNN", hidden_config=[8, 4]),
        model("anomaly", "AnomalyTransformer", PAST, d_model=32, d_ff=32, e_layers=2),
        model("anomaly", "MTADGAT", PAST, dropout=0.0, training=True),
        model("classify", "InceptionTimeClassifier", block_out_size=16, block_depth=3),
    ]
)
