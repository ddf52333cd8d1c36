"""Data sets of images, from local files."""

from dy2st.vision.datasets.cifar import Cifar10, Cifar100
from dy2st.vision.datasets.folders import DatasetFolder, ImageFolder
from dy2st.vision.datasets.mnist import MNIST, FashionMNIST

__all__ = ["MNIST", "Cifar10", "Cifar100", "DatasetFolder", "FashionMNIST", "ImageFolder"]
