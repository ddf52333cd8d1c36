"""PaddleScience: networks for physics, and the derivatives that its equations take of them."""

import importlib

from cases import Case, floats, integers

PACKAGES = ["ppsci.arch"]
UNUSED = "hydra meshio pyevtk skopt h5py wget seaborn".split()

X, Y = ("x",), ("y",)


def prepare():
    importlib.import_module("models.speech").prepare()


def model(name, arguments, shapes, **settings):
    def build():
        return getattr(importlib.import_module("ppsci.arch"), name)(*arguments, **settings)

    def inputs():
        return [{key: floats(*shape, seed=i) for i, (key, shape) in enumerate(shapes.items())}]

    return name, Case(build, inputs, native=name == "PirateNet")


def laplacian(net, points):
    """What a physics-informed loss holds: second derivatives by the inputs."""
    autodiff = importlib.import_module("ppsci.autodiff")
    points = {key: x.detach() for key, x in points.items()}
    for x in points.values():
        x.stop_gradient = False
    u = net(points)["u"]
    found = sum(autodiff.hessian(u, x) for x in points.values())
    autodiff.clear()
    return found


def crystal():
    atoms = [integers(12, 7), integers(12, 5)]
    return [{"i": [floats(12, 9), floats(12, 4, 5), integers(12, 12, 4), atoms]}]


def queries():
    """Far from its grid, CVit divides zero by zero."""
    return [{"u": floats(2, 2, 8, 8, 3), "y": (integers(8, 16, 2) / 7).astype("float32")}]


POINTS = {"x": (64, 1), "y": (64, 1)}
PINN = model("MLP", [("x", "y"), ("u",), 3, 32], POINTS)[1]
CRYSTAL = model("CrystalGraphConvNet", [9, 5, 16, 2, 16, 1], {})[1]
WIDTHS = dict.fromkeys(["latent_dim", "emb_dim", "dec_emb_dim"], 32)
VIT = model("CVit", [("u", "y"), ("s",), 3, 2, [2, 8, 8], (1, 4, 4), (8, 8)], {}, **WIDTHS)[1]
UNO = {
    "uno_out_channels": [8, 8, 8, 8],
    "uno_n_modes": [[4, 4]] * 4,
    "uno_scalings": [[1.0, 1.0], [0.5, 0.5], [1, 1], [2, 2]],
    "lifting_channels": 16,
    "projection_channels": 16,
}

MODELS = dict(
    [
        ("MLP-laplacian", Case(PINN.build, PINN.inputs, laplacian, both_modes=False)),
        ("CrystalGraphConvNet", Case(CRYSTAL.build, crystal)),
        model("ModifiedMLP", [("x", "y"), ("u",), 3, 32], POINTS, weight_norm=True),
        model("PirateNet", [("x", "y"), ("u",), 2, 64], POINTS, fourier={"dim": 64, "scale": 1.0}),
        model("DeepONet", ["u", "y", "G", 20, 8, 1, 1, 16, 16], {"u": (8, 20), "y": (8, 1)}),
        model("SPINN", [("x", "y"), ("u",), 8, 2, 16], {"x": (3, 1), "y": (4, 1)}),
        model("AFNONet", [X, Y, (16, 32), (4, 4), 3, 3, 32, 2], {"x": (2, 3, 16, 32)}),
        model("FNO1d", [X, Y, 8, 16, 10, 2, 65], {"x": (2, 65, 2)}),
        model("TFNO2dNet", [X, Y, 4, 4, 8, 3, 1, 16, 16, 2], {"x": (2, 3, 16, 16)}),
        model("UNONet", [X, Y, 3, 1, 8], {"x": (2, 3, 16, 16)}, **UNO),
        ("CVit", Case(VIT.build, queries)),
        model("PhysformerGPT2", [X, Y, 2, 8, 32, 4], {"x": (2, 8, 32)}),
        model("LorenzEmbedding", [X, ("a", "b", "c")], {"x": (4, 6, 3)}, hidden_size=32),
        model("UNetEx", ["x", "y", 3, 3, 3, (4, 8, 8), 2, False], {"x": (2, 3, 16, 16)}),
        model("USCNN", [X, Y, [8, 8, 8], 0.01, 20, 12, 2], {"x": (2, 2, 12, 20)}),
    ]
)
