"""The calendar's quick answer, against its plain one."""

import random
from math import inf

from msgspec.structs import replace

from loadsensors.cells.picking import Layout
from loadsensors.cells.pools import Pool
from loadsensors.cellserver.leases.calendar import Calendar
from loadsensors.cellserver.leases.rules import terms


def test_what_is_kept_from_now_is_right_as_time_passes_and_bookings_change():
    chance, ids = random.Random(1), tuple(f"c{n}" for n in range(40))
    calendar, answers = Calendar(Layout("cells", Pool(ids=ids))), set()
    for now in range(2000):
        if chance.random() < 0.1:
            since = now + chance.randrange(100)
            period = {"since": since, "expires": since + chance.randrange(1, 50)}
            own = {"id": str(now), "cells": (chance.choice(ids),), "state": "booked"}
            calendar.add(replace(terms(chance.choice("ab"), 1), **own, **period))
        elif calendar and chance.random() < 0.03:
            calendar.remove(chance.choice(list(calendar)))
        asked = now, now + chance.choice((1, 20, inf)), chance.choice(("", "a"))
        answers.add(kept := calendar.kept(*asked))
        assert calendar.kept_from_now(*asked) == kept
    assert len(answers) > 100
