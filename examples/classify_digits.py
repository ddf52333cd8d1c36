"""A convolutional classifier that stops early on easy images, trained on scikit-learn's digits.

python examples/classify_digits.py
"""

import argparse

import numpy as np
from sklearn.datasets import load_digits

import dy2st
import dy2st.nn.functional as F
from dy2st import nn

CONFIDENT = 0.95


def stage(inputs, outputs):
    convolution = nn.Conv2D(inputs, outputs, 3, padding=1, bias_attr=False)
    return nn.Sequential(convolution, nn.BatchNorm2D(outputs), nn.ReLU(), nn.MaxPool2D(2))


class Classifier(nn.Layer):
    def __init__(self):
        super().__init__()
        self.shallow, self.deep = stage(1, 16), stage(16, 48)
        self.early = nn.Sequential(nn.Flatten(), nn.Linear(16 * 4 * 4, 10))
        self.late = nn.Sequential(nn.Flatten(), nn.Dropout(0.2), nn.Linear(48 * 2 * 2, 10))

    def loss(self, images, labels):
        """Both exits learn from every image."""
        features = self.shallow(images)
        early, late = self.early(features), self.late(self.deep(features))
        return F.cross_entropy(early, labels) + F.cross_entropy(late, labels)

    def forward(self, image):
        """The digit in one image, and whether the first stage was enough."""
        features = self.shallow(image.unsqueeze(0))
        chances = F.softmax(self.early(features))
        if chances.max() > CONFIDENT:
            return chances.argmax(), True
        return self.late(self.deep(features)).argmax(), False


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--epochs", type=int, default=12)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="cpu", help="cpu (the default), gpu or gpu:N")
    options = parser.parse_args()
    try:
        dy2st.set_device(options.device)
    except (RuntimeError, ValueError) as error:
        parser.error(str(error))
    if options.epochs < 1:
        parser.error("--epochs must be at least 1")

    dy2st.seed(options.seed)
    digits = load_digits()
    images = (digits.images[:, None] / 16).astype(np.float32)
    train, held_out = dy2st.io.random_split(
        list(zip(images, digits.target, strict=True)), [0.8, 0.2]
    )
    loader = dy2st.io.DataLoader(train, batch_size=32, shuffle=True, drop_last=True)

    model = Classifier()
    schedule = dy2st.optimizer.lr.CosineAnnealingDecay(5e-3, options.epochs * len(loader))
    optimizer = dy2st.optimizer.AdamW(schedule, parameters=model.parameters())

    @dy2st.to_static
    def train_step(images, labels):
        loss = model.loss(images, labels)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        return loss

    for epoch in range(1, options.epochs + 1):
        losses = []
        for images, labels in loader:
            losses.append(float(train_step(images, labels)))
            schedule.step()
        print(f"epoch {epoch}: loss {np.mean(losses):.4f}")

    classify, right, early = dy2st.to_static(model.eval()), 0, 0
    with dy2st.no_grad():
        for image, label in held_out:
            digit, left_early = classify(dy2st.to_tensor(image))
            right, early = right + (int(digit) == label), early + bool(left_early)
    print(f"held-out accuracy {right / len(held_out):.1%}, early exits {early / len(held_out):.1%}")


if __name__ == "__main__":
    main()
