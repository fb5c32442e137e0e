"""The commands. Each is a function of its own name, whose docstring follows its summary in the help.

The summaries are here so that `layerscope --help` imports no command, and with that neither gRPC nor numpy.
"""

from typing import NamedTuple


class Command(NamedTuple):
    module: str
    summary: str


COMMANDS = {
    "demo": Command("demo", "See what each layer of LeNet makes of a digit."),
    "serve": Command("serve", "Keep models resident and serve them over gRPC."),
    "info": Command("listings", "Show the server's versions, GPUs, CUDA and cuDNN."),
    "health": Command("listings", "Exit with 0 if the server is ready for calls."),
    "models": Command("listings", "List models with their state, weights and preprocessing."),
    "layers": Command("listings", "List a model's modules."),
    "checkpoints": Command("listings", "List the checkpoints that a server offers."),
    "summary": Command("summary", "Tabulate shapes, parameters and multiply-adds."),
    "predict": Command("predict", "Show the most probable classes of each input."),
    "activations": Command("probes", "Fetch layers' outputs as arrays."),
    "grids": Command("probes", "Draw layers' outputs."),
    "stats": Command("probes", "Measure layers' outputs, with a histogram of each."),
    "params": Command("params", "Measure, draw, fetch or compare weights."),
    "report": Command("report", "Write one self-contained page, with findings first."),
    "evaluate": Command("evaluate", "Run a model over a data set, and store the results."),
    "watch": Command("watch", "Watch a model while its script trains it."),
    "explain": Command("explain", "Show which parts of the input a class rests on."),
    "attention": Command("explain", "Show each layer's and head's attention, and their rollout."),
    "compare": Command("diagnose", "Compare two inputs or two models, layer by layer."),
    "find-nan": Command("diagnose", "Name the first operation that makes a NaN or Inf."),
    "train": Command("train", "Train a reference network."),
    "ui": Command("ui", "Open the viewer in a browser."),
}
