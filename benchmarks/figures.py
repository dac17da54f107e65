import statistics


def median(values):
    return statistics.median(values)


def p99(values):
    return statistics.quantiles(values, n=100, method="inclusive")[-1]


def show(what, figure, target="", met=None):
    verdict = "" if met is None else "met" if met else "MISSED"
    print(f"{what:58} {figure:>22}  {target:24} {verdict}".rstrip(), flush=True)
