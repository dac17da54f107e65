"""The service's side of push: it hands capacities to a child, and posts what is in force."""

import socket

from loadsensors.gridengine import capacities
from loadsensors.gridengine.wire import GLOBAL, LoadValue
from loadsensors.runtime import logs
from loadsensors.runtime.loop import Loop
from loadsensors.runtime.site import Site
from loadsensors.runtime.supervisor import Supervisor
from loadsensors.sampler.board import Board
from loadsensors.sampler.state import ProbeState, Push
from loadsensors.service.push import ProbeCapacities, Pushing

LONGEST_SILENCE = capacities.CHECK_EVERY + 2 * capacities.TIMEOUT + 2


class Pusher(Supervisor[Push]):
    def __init__(self, loop: Loop, board: Board, site: Site) -> None:
        super().__init__(loop, "push", Push)
        self._board, self._site = board, site
        self._orders: list[ProbeCapacities] = []
        self._silence = loop.timer(self._overdue)

    def update(self) -> None:
        states = self._board.states.values()
        # Not before a probe's first answer, or each restart would push 0 for a moment.
        orders = [_order(s) for s in states if s.pushed and s.answered and not s.elsewhere]
        before, self._orders = self._orders, orders
        if orders and not before:
            self.start()
        elif before and not orders:
            self.stop()
            self._silence.cancel()
            self._board.set_push(Push())
        elif orders != before:
            self.send(orders)

    def main(self, connection: socket.socket) -> None:
        Pushing(self._site).run(connection)

    def started(self) -> None:
        self._silence.start(LONGEST_SILENCE)
        self.send(self._orders)

    def received(self, message: Push) -> None:
        self._silence.start(LONGEST_SILENCE)
        self.forgive()
        self._post(message)

    def failed(self, reason: str) -> None:
        self._post(Push(problem=f"the pusher failed: {reason}"))

    def _overdue(self) -> None:
        self.restart()
        self.failed("it went silent")

    def _post(self, push: Push) -> None:
        before = self._board.push
        if push.problem and push.problem != before.problem:
            logs.error("cannot push; reporting what is free instead", reason=push.problem)
        elif not push.problem and (before.problem or push.standby != before.standby):
            logs.info("pushing", standing_by_for=",".join(push.standby))
        self._board.set_push(push)


def _order(state: ProbeState) -> ProbeCapacities:
    offered = {(offer.host, offer.name): offer.capacity for offer in state.offers}
    values = [zero._replace(text=offered.get((zero.host, zero.name), "0")) for zero in state.zeros]
    is_global = any(value.host == GLOBAL for value in values)
    ids = {offer.name: offer.ids for offer in state.offers}
    error = (state.error or "") * is_global
    texts = {name: text for _, name, text in state.values}
    counted = (name for name in ids if ids[name] and texts.get(f"{name}_free", "").isdigit())
    free = {name: int(texts[f"{name}_free"]) for name in counted}
    # The host may have no execd, through which these would reach qmaster.
    values += (LoadValue(GLOBAL, name, texts.get(name, "0")) for name in state.pushed_counts)
    return ProbeCapacities(state.name, is_global, bool(state.values), values, ids, error, free)
