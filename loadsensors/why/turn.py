"""A job's class and its place in line, as they are now and not as planned. No I/O."""

from loadsensors.qos import planning, promotion
from loadsensors.qos.backlog import Backlog, is_in_line


def explain(
    number: int, jobs: Backlog, plan: planning.Plan | promotion.Plan, is_stopped: bool
) -> list[str]:
    """`is_stopped` is false where we cannot tell."""
    if not (own := next((each for each in plan.places() if each.job.number == number), None)):
        return ["It has just left the line."]
    place, reason = own.place, own.reason
    if place and plan.orders:
        rows = (row for _, row in jobs.pending.values() if is_in_line(row))
        ranked = sorted(rows, key=lambda row: (-row.standing, row.since, row.number))
        place = [row.number for row in ranked].index(number) + 1
    lacks_order = number in plan.orders
    if isinstance(plan, promotion.Plan):
        is_due = any(job.number == number for job in plan.promoted)
        if lacks_order := is_due and number not in plan.in_effect:
            reason = plan.reasons[number]
    turn = f"number {place}" if place else "not"
    lines = [f"It is {turn} in line, in the class {own.job.service_class}: {reason}."]
    if is_stopped:
        lines.append("`loadsensors qos serve` is not running, so its class does not move it.")
    elif lacks_order:
        lines.append("qmaster has no order yet to move it. Is `loadsensors qos serve` running?")
    return lines
