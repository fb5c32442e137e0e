"""Attributions for one image on ResNet-50: ours through the wire and with its picture, Captum's in this process."""

from functools import partial

import numpy as np
import torch
from captum.attr import IntegratedGradients, LayerGradCam, Saliency

import layerscope as ls
from benchmarks import inputs, models, processes
from benchmarks.timing import race

_TARGET, _STEPS = 285, 16


def run() -> None:
    local, x = models.resnet50(), inputs.images(1)
    given = torch.from_numpy(x).to(models.DEVICE).requires_grad_()
    gradcam = LayerGradCam(local, local.get_submodule("layer4"))
    with processes.layerscope(models.spec("resnet50")) as server, ls.connect(server.address) as scope:
        explain = partial(scope.model("resnet50").explain, x, target=_TARGET)
        for title, ours, theirs, rounds in (
            ("Grad-CAM", explain, partial(gradcam.attribute, given, _TARGET), 9),
            ("Saliency", partial(explain, "saliency"), partial(Saliency(local).attribute, given, _TARGET), 9),
            (
                f"Integrated gradients, {_STEPS} steps, with the completeness error",
                partial(explain, "integrated_gradients", steps=_STEPS),
                partial(_integrate, local, given),
                3,
            ),
        ):
            values, expected = ours().values.ravel(), theirs().detach().cpu().numpy().ravel()
            assert np.linalg.norm(values - expected) < 0.05 * np.linalg.norm(expected)  # Rounding flips some ReLUs.
            race(f"{title}, ResNet-50", {"layerscope": ours, "Captum, in this process": theirs}, rounds, warm=False)


def _integrate(model: torch.nn.Module, x: torch.Tensor) -> torch.Tensor:
    values: torch.Tensor
    values, _ = IntegratedGradients(model).attribute(x, target=_TARGET, n_steps=_STEPS, return_convergence_delta=True)
    return values
