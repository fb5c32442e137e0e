"""Selectors: which tensors a probe takes. The grammar is at `Probe.layers` in the contract."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import translate
from functools import lru_cache
from urllib.parse import unquote

import torch
from torch import nn

from layerscope.errors import InvalidInput, NotFound
from layerscope.limits import Limits
from layerscope_server.capture.attention import ATTENTION
from layerscope_server.capture.hooks import Call
from layerscope_server.capture.tree import Site, Tree
from layerscope_server.naming.names import Keys

LEAVES = "@leaves"
GRAD = "@grad"
_MAX_ITEM = 1000
_ITEM = re.compile(
    r"(?P<head>@leaves|[^:#@/]*)(:(?P<op>[^:#@/]+))?(#(?P<call>\d{1,9}|\*))?(?P<side>@input|@output)?(/(?P<keys>.*))?",
    re.S,
)


@lru_cache(maxsize=4096)
def _glob(text: str) -> re.Pattern[str]:
    # fnmatch's patterns take linear time, whatever the stars. Its other wildcards are made literal.
    return re.compile(translate("*".join(re.sub(r"([\[?*])", r"[\1]", unquote(run)) for run in text.split("*"))))


def _describes(head: str, site: Site) -> bool:
    """Whether `type=…`, `depth=…` or a glob matches a module."""
    if head.startswith("type="):
        bases = (kind.__name__ for kind in type(site.module).__mro__ if kind not in (nn.Module, object))
        return any(map(_glob(head[5:]).match, (site.type, *bases)))
    if head.startswith("depth="):
        if not re.fullmatch(r"[0-9]{1,9}", head[6:]):
            raise InvalidInput(f"{head!r} is not valid; write a whole number, as in depth=1")
        return site.depth == int(head[6:]) and site.runs
    return bool(site.path and _glob(head).match(site.path))


def _is_pattern(head: str) -> bool:
    return "*" in head or head.startswith(("type=", "depth="))


def check_selectors(items: Sequence[str], limits: Limits) -> None:
    limits.check("selectors", len(items))
    limits.check("patterns", sum(_is_pattern(item.removeprefix("!")) for item in items))
    if any(len(item) > _MAX_ITEM for item in items):
        raise InvalidInput(f"a selector item is over {_MAX_ITEM} characters long; give each name as an item of its own")


def _no_match(text: str, names: Iterable[str], sites: Iterable[Site], what: str) -> NotFound:
    if text.startswith("type="):
        names = (f"type={site.type}" for site in sites)
    elif text.startswith("depth="):
        names = (f"depth={site.depth}" for site in sites if site.path)
    return NotFound.among(what, text, names)


def find_sites(tree: Tree, head: str, text: str) -> list[Site]:
    """The modules that the part of an item before its `#`, `@` and `/` matches."""
    if head == LEAVES:
        return tree.sites
    if _is_pattern(head):
        sites = [site for site in tree.sites if _describes(head, site)]
    elif alias := tree.aliases.get(unquote(head)):
        raise NotFound(f"{head!r} is the same module as {alias.name!r}; ask for it by that name")
    else:
        sites = [site] if (site := tree.by_path.get(unquote(head))) else []
    if not sites:
        raise _no_match(text, (site.name for site in tree.sites[1:]), tree.sites, "layer")
    return sites


@dataclass(eq=False)
class Item:
    text: str
    sites: list[Site]
    leaves_only: bool
    call: int | None
    is_input: bool
    keys: re.Pattern[str] | None
    operation: re.Pattern[str] | None
    attention: bool
    """It names the attention weights, which no wildcard stands for."""

    def matches(self, call: Call, is_input: bool, keys: Keys) -> bool:
        return (
            self.is_input == is_input
            and (bool(call.site.op and self.operation.match(call.site.op)) if self.operation else not call.site.op)
            and self.attention == (call.site.op == ATTENTION)
            and (call.leaf or not self.leaves_only)
            and self.call in (None, call.number)
            # A key selects all that lies below it.
            and (not self.keys or any(self.keys.match(unquote("/".join(keys[: i + 1]))) for i in range(len(keys))))
        )


def parse_item(tree: Tree, text: str) -> Item:
    parts = _ITEM.fullmatch(text)
    if not parts or not (parts["head"] or parts["side"] or parts["op"]) or (parts["head"] == LEAVES and parts["side"]):
        raise NotFound.among("layer", text, ["@input", "@output", *(site.name for site in tree.sites[1:])])
    everywhere = parts["op"] and parts["head"] == "*"  # The model's own operations too.
    found = tree.sites if everywhere else find_sites(tree, parts["head"], text)
    sites = [site for site in found if not site.scripted]
    if not sites or ((parts["head"] == LEAVES or parts["op"]) and isinstance(tree.root, torch.jit.ScriptModule)):
        raise InvalidInput(
            f"{text!r} lies inside TorchScript, which runs no hooks; load the Python module, or ask for @output"
        )
    return Item(
        text=text,
        sites=sites,
        leaves_only=parts["head"] == LEAVES,
        call=int(parts["call"]) if parts["call"] not in (None, "*") else None,
        is_input=parts["side"] == "@input",
        keys=None if parts["keys"] is None else _glob(parts["keys"]),
        operation=_glob(parts["op"]) if parts["op"] else None,
        attention=parts["op"] == ATTENTION,
    )


def _split(items: Sequence[str]) -> tuple[list[str], list[str]]:
    """The items that select, and those that exclude."""
    return [item for item in items if not item.startswith("!")], [item[1:] for item in items if item.startswith("!")]


def _by_site(items: Iterable[Item]) -> dict[Site, list[Item]]:
    index: dict[Site, list[Item]] = {}
    for item in items:
        for site in item.sites:
            index.setdefault(site, []).append(item)
    return index


class LayerSelector:
    """Selects among the tensors of one pass, and remembers which of its items have matched."""

    def __init__(
        self, tree: Tree, items: Sequence[str], default: Sequence[str] = (LEAVES,), *, floats_only: bool = False
    ) -> None:
        wanted, unwanted = _split(items)
        self._unmatched = {parse_item(tree, text): None for text in wanted or default}
        self._wanted = _by_site(self._unmatched)
        self._unwanted = _by_site(parse_item(tree, text) for text in unwanted)
        self.floats_only = floats_only
        self.wants_operations = any(item.operation for item in self._unmatched)
        self.traces = any(item.operation and not item.attention for item in self._unmatched)
        """It wants operations other than attention."""
        self.attention = {site for item in self._unmatched if item.attention for site in item.sites}
        self.wants_inputs = any(item.is_input for item in self._unmatched)
        self._selected_any = False
        self._offered: dict[Site, list[str]] = {}

    def selects(self, call: Call, is_input: bool, keys: Keys, name: str) -> bool:
        site, selected = call.site.owner, False
        for item in self._wanted.get(site, ()):
            if item.matches(call, is_input, keys):
                selected = True
                self._unmatched.pop(item, None)
        if self._unmatched and site in self._wanted:
            self._offered.setdefault(site, []).append(name)
        if selected and site in self._unwanted:
            selected = not any(item.matches(call, is_input, keys) for item in self._unwanted[site])
        self._selected_any |= selected
        return selected

    def check_matched(self, counts: Mapping[Site, int], stop_after: str) -> None:
        """Raises for an item that matched no tensor of the pass."""
        for item in self._unmatched:
            if stop_after:
                raise NotFound(f"{item.text!r} gave nothing before stop_after={stop_after!r}; stop at a later layer")
            if not any(site in counts for site in item.sites):
                children = f"; ask for {item.text + '.*'!r}" if not item.sites[0].runs else ""
                raise NotFound(
                    f"{item.text!r} did not run in this pass{children}"
                    + ("" if children else "; the model skips it, or uses its parameters without calling it")
                )
            if item.attention and not any(site.operation(ATTENTION) in counts for site in item.sites):
                raise NotFound(
                    f"{item.text!r} found no attention: no scaled_dot_product_attention, nn.MultiheadAttention or "
                    "softmax of a matrix product ran there; "
                    + ("use explain for such a model" if item.text.startswith("*:") else "try '*:attention'")
                )
            offered = [name for site in item.sites for name in self._offered.get(site, ())]
            if self.floats_only and not any(item.is_input == ("@input" in name) for name in offered):
                raise InvalidInput(f"{item.text!r} holds no floats, and so has no gradient; ask for the next layer's")
            raise NotFound.among("tensor", item.text, offered[:1000])
        if not self._selected_any:
            raise NotFound("the exclusions leave no tensor; exclude less")


def select_sites(tree: Tree, items: Sequence[str]) -> list[Site]:
    """The modules that a selector names, without a pass. A leaf is then a module with no children."""
    parents = {site.path.rpartition(".")[0] for site in tree.sites[1:]}

    def sites(texts: list[str]) -> set[Site]:
        found = {site for text in texts if text != LEAVES for site in find_sites(tree, text, text)}
        return found | {site for site in tree.sites if LEAVES in texts and site.path not in parents}

    wanted, unwanted = _split(items)
    chosen = (sites(wanted) if wanted else set(tree.sites)) - sites(unwanted)
    return [site for site in tree.sites[1:] if site in chosen]


def select_keys(owners: Mapping[str, Site | None], items: Sequence[str]) -> list[str]:
    """The state-dict keys that a selector names. A checkpoint's keys have no owner."""

    def keys(text: str) -> list[str]:
        if text.startswith(("type=", "depth=")):
            if owners and not any(owners.values()):
                raise InvalidInput(f"{text!r} needs a model, and a checkpoint has only keys; use a name or a glob")
            found = [key for key, site in owners.items() if site and _describes(text, site)]
        elif text in owners:
            return [text]
        else:
            # A module's name selects its entries.
            patterns = _glob(text), _glob(text + ".*")
            found = [key for key in owners if any(pattern.match(key) for pattern in patterns)]
        if not found:
            raise _no_match(text, owners, filter(None, owners.values()), "parameter")
        return found

    wanted, unwanted = _split(items)
    default = {key for key in owners if key.rpartition(".")[2] != "num_batches_tracked"}
    chosen = {key for text in wanted for key in keys(text)} if wanted else default
    chosen -= {key for text in unwanted for key in keys(text)}
    return [key for key in owners if key in chosen]
