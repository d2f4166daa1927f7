"""The run's view of the pods, on the real API server."""

from gpuproof.fleet.discovery import discover
from gpuproof.kube.client import Client
from gpuproof.kube.kinds import POD
from gpuproof.kube.run import Run
from gpuproof.sandbox.preinstalled import waiting_pod
from gpuproof.site import load_site
from selftests.harness import eventually


def test_a_tenant_comes_and_goes_without_a_list_of_all_pods(healthy, monkeypatch):
    site, lists = load_site(healthy.site), []
    run = Run(Client(site), site, "ours")
    snapshot = run.client.snapshot

    def counted(kind, namespace, **options):
        lists.extend([kind] if kind is POD and options["labels"] != "gpuproof.io/run" else [])
        return snapshot(kind, namespace, **options)

    def shows_in_use(count):
        lists.clear()
        return sum(pool.used_by_others for pool in discover(run.client, site, run.id, run=run).pools) == count

    monkeypatch.setattr(run.client, "snapshot", counted)
    assert shows_in_use(0)
    assert lists == [POD]
    eventually(lambda: shows_in_use(0) and not lists)
    healthy.create(waiting_pod("thesis", "research", gpus=1, nodeName="h100-1"))
    eventually(lambda: shows_in_use(1) and not lists)
    healthy.client.call("DELETE", POD.path("research", "thesis"), {"gracePeriodSeconds": 0})
    eventually(lambda: shows_in_use(0) and not lists)
