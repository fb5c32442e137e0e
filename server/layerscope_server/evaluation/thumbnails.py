"""Small pictures of what the model sees, for the sheets of top samples."""

import numpy as np
from PIL import Image

from layerscope.v1 import result_pb2
from layerscope.views.dataset.top import THUMBNAIL
from layerscope.views.raster.encoding import encode
from layerscope_models.image_recipe import true_colours
from layerscope_server.capture.resident import Resident
from layerscope_server.evaluation.reading import Ready
from layerscope_server.probes.base import Order


def send_thumbnails(order: Order, resident: Resident, ready: Ready) -> None:
    if ready.batch is None:
        return
    floats = [tensor for _, tensor in ready.batch.tensors() if tensor.is_floating_point()]
    decoded = "images" in ready.batch.kinds
    images = list(floats[0]) if floats and floats[0].dim() == 4 else floats if decoded else []
    lost, wanted = {each.position for each in ready.unreadable}, set(ready.pictures)
    positions = (at for at in range(len(images) + len(lost)) if at not in lost)
    for position, image in zip(positions, images, strict=False):
        if position not in wanted or image.dim() != 3 or len(image) not in (1, 3) or not image.numel():
            continue
        values = image[None].float().cpu().nan_to_num(0, 0, 0)
        if decoded and resident.loaded.image:
            pixels = resident.loaded.image.pixels(values)
        else:  # A caller's own array has no known normalisation, so its range is stretched.
            low, high = map(float, values.aminmax())
            pixels = true_colours(values, [-low / ((high - low) or 1)], [1 / ((high - low) or 1)])
        picture = Image.fromarray(pixels[0])
        format = "png" if max(picture.size) <= THUMBNAIL // 2 else "jpeg"
        picture.thumbnail((THUMBNAIL, THUMBNAIL))
        grid = result_pb2.Grid(format=format, width=picture.width, height=picture.height)
        order.outbox.put(order.frames(str(position), "", memoryview(encode(np.asarray(picture), format)), grid=grid))
