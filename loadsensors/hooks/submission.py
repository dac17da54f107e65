"""What our JSV makes of one job."""

import re
from collections.abc import Collection

from loadsensors.cells import jobs
from loadsensors.cells.picking import Layout
from loadsensors.config.model import Config
from loadsensors.errors import Refused
from loadsensors.gridengine import jsv
from loadsensors.gridengine.jsv import Answer, Params
from loadsensors.text import excerpt

#: These let the prolog pass every other job at once. Forging one only costs the forger time.
CELLS_MARK = "ENV ADD LOADSENSORS_CELLS 1"
LICENCES_MARK = "ENV ADD LOADSENSORS_LICENCES 1"


class Verifier:
    def __init__(self, config: Config) -> None:
        self._layouts = [Layout(name, pool) for name, pool in config.job_pools().items()]
        checkers = config.licence_checkers()
        self._licences = {c.name for probe in checkers for c in probe.complexes() if c.consumable}

    def verify(self, params: Params) -> Answer:
        try:
            self._check(params)
            return self._rewrite(params)
        except Refused as error:
            return Answer("REJECT", str(error))

    def _check(self, params: Params) -> None:
        soft = jsv.parse_list(params.get("l_soft", ""))
        for layout in self._layouts:
            if jobs.PoolNames(layout.name).is_among(soft):
                raise Refused(f"{layout.name} cannot be a soft request")
        for name, text in _hard_requests(params).items():
            # Grid Engine would book nothing for half a seat.
            if name in self._licences and re.fullmatch(r"\d*\.\d*[1-9]\d*", text or ""):
                raise Refused(f"{name}={excerpt(text or '', 40)} is not a whole number of seats")

    def _rewrite(self, params: Params) -> Answer:
        changed: dict[str, str] = {}
        context = jsv.parse_list(params.get("ac", ""))
        is_array = params.get("t_min") != params.get("t_max")
        for name in (name for name in jsv.HARD_LISTS if name in params):
            hard = jsv.parse_list(params[name])
            asked = [jobs.rewrite(layout, hard, context, is_array) for layout in self._layouts]
            if any(asked) and name == "slave_l_hard":
                raise Refused("cells belong to the whole job, not to its slave tasks")
            if any(asked):
                changed |= {name: jsv.format_list(hard), "ac": jsv.format_list(context)}
        if any(len(text) > jsv.LONGEST_LIST for text in changed.values()):
            raise Refused(f"the job's requests or ids are over {jsv.LONGEST_LIST} characters")
        if changed.get("ac") == params.get("ac", ""):
            del changed["ac"]
        marks = [CELLS_MARK] * bool(changed)
        marks += [LICENCES_MARK] * bool(self._licences.intersection(_hard_requests(params)))
        return Answer("CORRECT", "", changed, marks) if marks else Answer()


def without_config(params: Params, pools: Collection[str], cause: str) -> Answer:
    """A job that asks for cells would run without them, so it alone is turned away."""
    asked = _hard_requests(params)
    for names in map(jobs.PoolNames, pools):
        if names.is_among(asked):
            return Answer("REJECT_WAIT", f"loadsensors cannot check this job: {cause}")
    return Answer()


def _hard_requests(params: Params) -> dict[str, str | None]:
    return jsv.parse_list(",".join(params.get(each, "") for each in jsv.HARD_LISTS))
