import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loadsensors.gridengine import wire
from loadsensors.gridengine.hosts import same_host
from loadsensors.readings import ValueType


@pytest.mark.parametrize(
    ("kind", "value", "text"),
    [
        ("INT", "010", "10"),
        ("INT", " 5 \r\n", "5"),
        ("INT", 3.0, "3"),
        ("INT", "-2", "-2"),
        ("INT", "100", "100"),
        ("DOUBLE", "1e-5", "0.00001"),
        ("DOUBLE", "-0.0", "0.0"),
        ("MEMORY", "10G", "10737418240"),
        ("MEMORY", "10 GB", "10737418240"),
        ("MEMORY", "10g", "10000000000"),
        ("MEMORY", "1.5kib", "1536"),
        ("TIME", "1:30:00", "5400"),
        ("BOOL", "Yes", "true"),
        ("BOOL", False, "false"),
        ("STRING", " 9.10\r\n", "9.10"),
        ("STRING", "a,b:c", "a;b:c"),
    ],
)
def test_a_value_has_one_spelling(kind, value, text):
    assert wire.spell(value, ValueType[kind]) == text


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("INT", "many"),
        ("INT", "1.5"),
        ("INT", "1\n2"),
        ("INT", "1,000"),
        ("INT", True),
        ("INT", 10**30),
        ("DOUBLE", float("nan")),
        ("DOUBLE", "inf"),
        ("MEMORY", "10 parsecs"),
        ("BOOL", "2"),
        ("STRING", ""),
        ("STRING", None),
        ("STRING", "a\nend"),
        ("STRING", "a\0b"),
        ("STRING", "é" * 500),
        ("HOST", "two words"),
    ],
)
def test_a_value_that_execd_would_misread_is_refused(kind, value):
    with pytest.raises(ValueError):
        wire.spell(value, ValueType[kind])


def test_a_consumable_is_never_negative():
    assert wire.spell(-3, ValueType.INT, consumable=True) == "0"


@given(st.one_of(st.text(), st.integers(), st.floats(), st.booleans()), st.sampled_from(ValueType))
def test_whatever_is_spelled_is_safe_and_stable(value, kind):
    try:
        text = wire.spell(value, kind)
    except ValueError:
        return
    assert re.fullmatch(r"-?(0|[1-9]\d*)(\.\d+)?" if kind.numeric else r"[^,\r\n\0]+", text)
    assert text == text.strip() and len(text.encode()) <= 999
    assert wire.spell(text, kind) == text


@given(st.text(), st.integers(1, 500))
def test_any_reason_fits_a_line(text, times):
    reason = wire.spell_reason(text * times)
    assert 0 < len(reason.encode()) <= 999 and not set(reason) & set(",\r\n\0")


def test_host_names_match_across_case_and_domain():
    assert same_host("Node1.example.org", "node1")
    assert not same_host("node1.a.org", "node1.b.org")
    assert not same_host("10.0.0.1", "10")
