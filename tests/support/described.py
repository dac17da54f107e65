"""A cell that is only described, for the rules that read a cell and change nothing."""

from types import SimpleNamespace

from loadsensors.admin.step import Scene
from loadsensors.gridengine import complexes
from loadsensors.gridengine.cluster import Cluster, ExecHost
from loadsensors.gridengine.forks import Fork
from loadsensors.gridengine.layout import Layout
from loadsensors.gridengine.objects import parse_values

QUEUE = dict.fromkeys(("complex_values", "pe_list", "prolog", "epilog", "starter_method"), "NONE")


def described(table="", queues=None, pes=None, conf=None, **values):
    """Its scene and layout. It has node1 to node3, and `values` are their complex_values."""
    cluster, nodes = Cluster(), ["node1", "node2", "node3"]
    header = "#" + " ".join(complexes.COLUMNS)
    cluster.fork = Fork("SGE", "8.1.9")
    cluster.complexes = complexes.parse_table(f"{header}\nslots s INT <= YES YES 1 0\n{table}")
    cluster.exec_hosts, cluster.admin_hosts = nodes, ["master"]
    cluster.hosts = {
        host: ExecHost(parse_values(values.get(host.replace("global", "everywhere"), "")), {})
        for host in ("global", *nodes)
    }
    cluster.configurations = {"global": {"prolog": "none", **(conf or {})}}
    usual = {**QUEUE, "hostlist": " ".join(nodes), "pe_list": " ".join(pes or ["NONE"])}
    cluster.queues = {name: usual | own for name, own in {"all.q": {}, **(queues or {})}.items()}
    layout = Layout(cluster)
    layout.pes = {
        name: {"allocation_rule": rule, "control_slaves": str(name == "mpi").upper()}
        for name, rule in (pes or {}).items()
    }
    return Scene(cluster, SimpleNamespace(records={})), layout
