"""Trains the reference networks on MNIST and Fashion-MNIST."""

from layerscope_models.training.loop import Epoch, Training, train

__all__ = ["Epoch", "Training", "train"]
