"""What --node and --rerun add to a site's settings, for one run. A site file cannot hold it."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Self

from pydantic import PrivateAttr

from gpuproof.site.launching import Toleration
from gpuproof.site.values import Section

CORDON = Toleration(key="node.kubernetes.io/unschedulable", operator="Exists", effect="NoSchedule")


class Confinable(Section):
    """The part of `Site` that says which nodes a run may use."""

    if TYPE_CHECKING:  # `Site` declares these, in the order of its keys
        tolerations: list[Toleration]
        limits: Any

    _only_nodes: tuple[str, ...] = PrivateAttr(())
    _cordoned: tuple[str, ...] = PrivateAttr(())

    def confined_to(self, nodes: Iterable[str], cordoned: Iterable[str] = ()) -> Self:
        """`cordoned` are those of the nodes whose cordon our pods may pass."""
        passed = tuple(cordoned)
        site = self.model_copy(update={"tolerations": self.tolerations + [CORDON] * bool(passed)})
        site._only_nodes, site._cordoned = tuple(nodes), passed
        return site

    @property
    def only_nodes(self) -> list[str]:
        """Empty where the run is not confined."""
        return list(self._only_nodes)

    @property
    def needs_baselines(self) -> bool:
        """A few nodes have too few siblings to judge each other: all of a node's cards can be slow together."""
        return bool(self._only_nodes)

    def leaves_out(self, node: str) -> bool:
        """Whether the node gets no pod of ours, and its faults are no concern of this run."""
        return node in self.limits.exclude_nodes or bool(self._only_nodes and node not in self._only_nodes)

    def passes_cordon_of(self, node: str) -> bool:
        return node in self._cordoned
