"""What a target rests on, and where each token looks."""

from layerscope_server.explain.attention import run_attention
from layerscope_server.explain.attribution import run_explain

__all__ = ["run_attention", "run_explain"]
