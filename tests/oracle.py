"""What a careful person gets with plain local hooks. It shares no code with layerscope."""

import ml_dtypes
import numpy as np
import torch


def to_numpy(tensor):
    tensor = tensor.detach().cpu()
    if tensor.dtype == torch.bfloat16:
        return tensor.contiguous().view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    return tensor.numpy()


def hooked(model, *args, names=None, **kwargs):
    """A clone of the output of each call of each childless module, or of each module in `names`."""
    values, calls, handles = {}, {}, []

    def keep(name, value):
        if isinstance(value, torch.Tensor):
            values[name] = to_numpy(value.clone())
        elif isinstance(value, tuple | list | dict):
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                keep(f"{name}/{key}", item)

    for name, module in model.named_modules():
        if name in names if names else not list(module.children()):

            def hook(_module, _input, output, name=name):
                calls[name] = calls.get(name, -1) + 1
                keep(f"{name}#{calls[name]}" if calls[name] else name, output)

            handles.append(module.register_forward_hook(hook))
    try:
        with torch.no_grad():
            model(*args, **kwargs)
    finally:
        for handle in handles:
            handle.remove()
    return values


def assert_same(got, expected):
    """The same names in the same order, and the same bits."""
    assert list(got) == list(expected)
    for name, want in expected.items():
        assert (got[name].dtype, got[name].shape) == (want.dtype, want.shape), name
        assert got[name].tobytes() == want.tobytes(), name


def assert_stats(stats, array, bins=50):
    values = np.asarray(array).astype(np.float64).ravel()
    finite = values[np.isfinite(values)]
    assert (stats.count, stats.nan, stats.inf) == (values.size, np.isnan(values).sum(), np.isinf(values).sum())
    assert stats.zeros == (values == 0).sum()
    assert (len(stats.counts), len(stats.edges), stats.counts.sum()) == (bins, bins + 1, finite.size)
    if not finite.size:
        assert np.isnan([stats.min, stats.max, stats.mean, stats.std]).all()
        return
    assert (stats.min, stats.max) == (finite.min(), finite.max())
    scale = np.abs(finite).max() or 1.0
    np.testing.assert_allclose(stats.mean, (finite / scale).mean() * scale, rtol=1e-9, atol=1e-12 * scale)
    np.testing.assert_allclose(stats.std, (finite / scale).std() * scale, rtol=1e-7, atol=1e-14 * scale)
    assert stats.edges[0] <= stats.min and stats.max <= stats.edges[-1]
    np.testing.assert_array_equal(stats.counts, np.histogram(finite, stats.edges)[0])
