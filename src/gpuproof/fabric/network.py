"""The check of the network between GPU nodes: all-reduces in pairs, and then one over all the good nodes."""

from collections import Counter

from gpuproof.cluster import Cluster
from gpuproof.core.outcome import NotApplicable, Problem, fail_unless_waived, some
from gpuproof.core.records.fabric import AllReduceTrial, NetworkRecord
from gpuproof.core.records.measuring import Judge, Judgement, Measurement, WorkloadRecord
from gpuproof.core.steps import step
from gpuproof.fabric.network_nodes import NodeSet, node_sets
from gpuproof.fabric.pairing import Group, Pairing
from gpuproof.fabric.ranks import Ranks
from gpuproof.fabric.transport import UNKNOWN, judge_transports
from gpuproof.perf.baselines import Baseline, load_baselines, why_not_read
from gpuproof.site import Site

WORKLOAD, FIGURE = "all-reduce across nodes", "bus bandwidth"  # no site's own workload has a space in its name
MOST_LOGS = 8


class Network:
    """The `network` fixture."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._journal = cluster, cluster.journal

    @step
    def assert_all_reduce_is_right_and_fast(self, sets: list[NodeSet] | None = None) -> None:
        cluster, problems = self._cluster, []
        cluster.gate.take_fleet()
        tried = []
        for nodes in sets or node_sets(cluster.read_fleet(), cluster.site, self._journal):
            tried.append(one := NetworkOfNodes(cluster, nodes))
            try:
                problems += one.measure()
            except BaseException:
                self._journal.fail(problems)  # what the earlier sets showed must not be lost
                raise
        fail_unless_waived(problems)
        if reasons := [one.why_it_does_not_apply for one in tried if one.why_it_does_not_apply]:
            if len(reasons) == len(tried) and not problems:
                raise NotApplicable(reasons[0])
            for reason in reasons:
                self._journal.note(f"Not judged: {reason}.")


class NetworkOfNodes:
    """Measures and judges the network between nodes that should be alike."""

    def __init__(self, cluster: Cluster, nodes: NodeSet) -> None:
        self._site, self._settings, self._journal = cluster.site, cluster.site.perf.network, cluster.journal
        self._set, self._ranks = nodes, Ranks(cluster, nodes.placements)
        self._sizing, self._baselines = _sizing(self._site), baselines_by_transport(self._site, nodes)
        self._pairing = Pairing(self._ranks.run, self._settings.tolerance, self._least_speed)
        self.why_it_does_not_apply: str | None = None

    def measure(self) -> list[Problem]:
        ranks, pairing = self._ranks, self._pairing
        pairing.search(ranks.nodes)
        problems = self._judge_transports()
        blamed = {node for problem in problems for node in problem.nodes}
        problems += self._judge_pairs(blamed)
        problems += self._other_wrong_sums(problems)
        good = set(pairing.good_nodes).difference(*(problem.nodes for problem in problems))
        together = self._run_together([node for node in ranks.nodes if node in good])
        ranks.release()
        if together and together.is_bad:
            where = f"over {len(together.nodes)} nodes together"
            problems.append(self._problem(together, where, together.nodes, is_everywhere=True))
        self._say_what_was_not_judged(blamed)
        self._record(together, sorted({*blamed, *pairing.bad_nodes}))
        named = [node for problem in problems for node in problem.nodes if node in ranks.logs]
        for node in list(dict.fromkeys(named))[:MOST_LOGS] or list(ranks.logs)[:1]:
            self._journal.evidence[f"all-reduce-{node}.log"] = ranks.logs[node]
        return problems

    @property
    def _transport(self) -> str:
        """That of most nodes."""
        known = Counter(each for each in self._ranks.transports.values() if each != UNKNOWN)
        return next((name for name, _ in known.most_common(1)), UNKNOWN)

    @property
    def _key(self) -> tuple[str, str, str, str]:
        """A speed means nothing without its transport."""
        return f"{self._set.hardware} over {self._transport}", WORKLOAD, self._sizing, FIGURE

    @property
    def _is_expected(self) -> bool:
        """A baseline shows that these nodes could sum together once."""
        return self._settings.is_expected or bool(self._baselines)

    def _cannot_judge(self, reason: str) -> None:
        """Never a pass. But it leaves a run incomplete only if the site has asked about this network."""
        if self._is_expected or self._site.only_nodes:
            self._journal.could_not_verify(reason)
        else:
            self.why_it_does_not_apply = reason

    def _limits(self) -> dict[Judge, tuple[float, float]]:
        """Each reference that does not come from this run, with its bound."""
        limits: dict[Judge, tuple[float, float]] = {}
        if least := self._settings.at_least:
            limits["limit"] = least, least
        if known := self._baselines.get(self._transport):
            limits["baseline"] = known.value, known.value * (1 - known.tolerance)
        return limits

    def _least_speed(self) -> float:
        return max((bound for _, bound in self._limits().values()), default=0)

    def _judgements(self, speed: float) -> list[Judgement]:
        limits = self._limits()
        if reference := self._pairing.reference:
            limits["siblings"] = reference, reference * (1 - self._settings.tolerance)
        return [
            Judgement(judge, reference, bound, "slow" if speed < bound else "within")
            for judge, (reference, bound) in limits.items()
        ]

    def _judge_transports(self) -> list[Problem]:
        expected = self._settings.transport
        if self._site.device != "cpu":
            return judge_transports(self._ranks.transports, self._ranks.logs, expected, self._journal)
        if expected and expected.lower() != "tcp":
            self._journal.could_not_verify(f"gloo on the CPU uses TCP, so {expected} was not tried")
        return []

    def _judge_pairs(self, blamed: set[str]) -> list[Problem]:
        """A node with the wrong transport is slow for that reason, and is reported once."""
        pairing = self._pairing
        if (trial := pairing.bad_everywhere) and not blamed:
            has_summed = any(each.bus_bandwidth or each.is_wrong for each in pairing.trials)
            if not (has_summed or self._is_expected):
                self._cannot_judge(
                    f"no two nodes of {self._set.hardware} could do an all-reduce, as under a NetworkPolicy "
                    f"({trial.error.splitlines()[0]}); if jobs are meant to span nodes, set perf.network.expected"
                )
                return []
            nodes = sorted({node for each in pairing.trials for node in each.nodes})
            if len(nodes) > 2:
                return [self._problem(trial, f"in every pair of {len(nodes)} nodes", nodes, is_everywhere=True)]
            problem = self._problem(trial, _between(nodes), nodes, is_everywhere=bool(trial.error))
            problem.details["which"] = "with only two nodes, either may be at fault"
            return [problem]
        problems = [
            self._problem(trial, f"between {node} and each of its partners", [node])
            for node, trial in pairing.bad_nodes.items()
            if node not in blamed
        ]
        explained = blamed.union(pairing.bad_nodes)
        return problems + [
            self._problem(trial, _between(trial.nodes), trial.nodes)
            for trial in pairing.bad_links
            if explained.isdisjoint(trial.nodes)
        ]

    def _other_wrong_sums(self, found: list[Problem]) -> list[Problem]:
        """One is a fault even if it does not come again. No other cause stands for it, since those can be waived."""
        named = {node for problem in found if problem.cause == "wrong-results" for node in problem.nodes}
        wrong = {tuple(each.nodes): each for each in self._pairing.trials if each.is_wrong}
        return [self._problem(t, _between(t.nodes), t.nodes) for t in wrong.values() if named.isdisjoint(t.nodes)]

    def _problem(self, trial: AllReduceTrial, where: str, nodes: list[str], *, is_everywhere: bool = False) -> Problem:
        details = {"transport": ", ".join(sorted({self._ranks.transports[node] for node in trial.nodes}))}
        if trial.is_wrong:
            return Problem("wrong-results", f"an all-reduce gives a wrong sum {where}", nodes=nodes, details=details)
        if trial.bus_bandwidth is None:
            cause = "network-broken" if is_everywhere else "link-broken"
            return Problem(cause, f"an all-reduce fails {where}", words=trial.error, nodes=nodes, details=details)
        is_pair = len(trial.nodes) == 2
        details["against"] = "; ".join(
            f"the fast pairs {each.reference:.4g}, bound {each.bound:.4g}" if each.judge == "siblings" else str(each)
            for each in self._judgements(trial.bus_bandwidth)
            if each.state == "slow" and (is_pair or each.judge == "limit")
        )
        bound = self._pairing.bound if is_pair else self._settings.at_least
        summary = f"the bus bandwidth {where} is {trial.bus_bandwidth:.3g} GB/s, below {bound:.3g}"
        return Problem("slow-network" if is_everywhere else "slow-link", summary, nodes=nodes, details=details)

    def _run_together(self, good: list[str]) -> AllReduceTrial | None:
        """Pairs do not cover every link. The speed of many is not that of a pair, so only the site's limit holds."""
        if self._ranks.at_once < len(good):
            self._journal.note(f"limits.max_gpus let only {self._ranks.at_once} of {len(good)} nodes sum together.")
        if len(group := tuple(good[: self._ranks.at_once])) < 3:
            return None
        trial = self._try_together(group)
        return (self._try_together(group) or trial) if trial and trial.is_bad and not trial.is_wrong else trial

    def _try_together(self, group: Group) -> AllReduceTrial | None:
        for trial in self._ranks.run([group]):
            trial.is_bad = bool(trial.error) or (trial.bus_bandwidth or 0) < (self._settings.at_least or 0)
            return trial
        return None

    def _say_what_was_not_judged(self, blamed: set[str]) -> None:
        pairing, journal = self._pairing, self._journal
        good = set(pairing.good_nodes)
        left = sorted(set(self._ranks.nodes) - good - blamed - pairing.bad_nodes.keys())
        if len(self._ranks.nodes) < 2 and not pairing.trials:
            self._cannot_judge("no two nodes turned out to have whole GPUs that work")
        elif left and (blamed or not pairing.bad_everywhere):
            journal.could_not_verify(f"{some(left)} had no sound partner to be measured with")
        recovered = [trial for trial in pairing.trials if trial.is_bad and good.issuperset(trial.nodes)]
        if recovered and not pairing.bad_links:
            pairs = some((" with ".join(trial.nodes) for trial in recovered), 3)
            journal.note(f"Warning: some pairs did badly at first, as on a shared uplink, and well alone: {pairs}.")
        if good:
            self._say_if_the_speed_has_no_judge(sorted(good))

    def _say_if_the_speed_has_no_judge(self, nodes: list[str]) -> None:
        """Pairs cannot show that all of them have slowed down, as when every node falls back to TCP."""
        if gap := why_not_read(self._site.perf.baselines):
            self._journal.could_not_verify(gap)
        elif self._limits():
            return
        elif self._baselines:
            self._journal.could_not_verify(
                f"the transport between {some(nodes)} is now {self._transport}, but their baseline is for "
                f"{some(self._baselines)}; if that is intended, record a new baseline"
            )
        elif self._site.needs_baselines or not self._pairing.reference:
            speed = max(trial.bus_bandwidth or 0 for trial in self._pairing.trials)
            self._cannot_judge(
                f"the sum between {some(nodes)} is right, but its {speed:.3g} GB/s has nothing to be compared with; "
                "if jobs are meant to span nodes, set perf.network.at_least or record a baseline"
            )

    def _record(self, together: AllReduceTrial | None, bad_nodes: list[str]) -> None:
        """Each node's best pair is also a measurement, so that baselines and the history take it."""
        pairing, settings = self._pairing, self._settings
        record = NetworkRecord(
            hardware=self._set.hardware,
            backend="gloo" if self._site.device == "cpu" else "NCCL",
            mebibytes=settings.mebibytes,
            transports=self._ranks.transports,
            pairs=pairing.trials,
            together=together,
            bound=pairing.bound or None,
            bad_nodes=bad_nodes,
        )
        self._journal.record(record)
        measured = sorted((trial.bus_bandwidth, trial.nodes) for trial in pairing.trials if trial.bus_bandwidth)
        measurements = [
            Measurement(
                *self._key, node, node, speed, "GB/s", tolerance=settings.tolerance, judgements=self._judgements(speed)
            )
            for node, speed in sorted({node: speed for speed, nodes in measured for node in nodes}.items())
        ]
        if measurements:
            counts = {"offered": self._set.offered, "covered": len(measurements), "failed": len(bad_nodes)}
            about = {"name": WORKLOAD, "sizing": self._sizing, "sample": None, "noun": "nodes"}
            self._journal.record(WorkloadRecord.model_validate(about | counts | {"measurements": measurements}))


def baselines_by_transport(site: Site, nodes: NodeSet) -> dict[str, Baseline]:
    prefix = f"{nodes.hardware} over "
    return {
        hardware.removeprefix(prefix): baseline
        for (hardware, *rest), baseline in load_baselines(site.perf.baselines, simulated=site.simulated).items()
        if hardware.startswith(prefix) and rest == [WORKLOAD, _sizing(site), FIGURE]
    }


def _sizing(site: Site) -> str:
    return f"device={site.device} mebibytes={site.perf.network.mebibytes}"


def _between(nodes: list[str]) -> str:
    return f"between {' and '.join(nodes)}"
