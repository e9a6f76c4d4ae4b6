"""Properties of the search for JSON objects in a prompt."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from islet._json import _depth
from islet._scan import object_spans

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=300)

awkward_text = st.text('{}[]",:\\`\n ajson\u00e9', max_size=8)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | awkward_text,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(awkward_text, inner, max_size=3),
    max_leaves=8,
)
layouts = st.sampled_from([{}, {"indent": 2}, {"separators": (",", ":")}])


def written(objects):
    return st.builds(lambda value, layout: json.dumps(value, **layout), objects, layouts)


any_object = written(st.dictionaries(awkward_text, values, max_size=3))
named_object = written(
    st.dictionaries(st.text("abc", min_size=1, max_size=3), values, min_size=1, max_size=3)
)


def prose(alphabet):
    return st.text(alphabet + "\"'\\,:[] \nab", max_size=12)


@seeded
@given(st.lists(st.tuples(prose("}"), any_object), max_size=4), prose("}"))
def test_objects_among_prose_are_found_whole_and_in_order(pieces, tail):
    text = "".join(before + found for before, found in pieces) + tail
    assert list(object_spans(text)) == [found for _, found in pieces]


@seeded
@given(prose("{"), named_object, prose("{"))
def test_unclosed_braces_and_quotes_hide_nothing(before, found, after):
    assert list(object_spans(before + found + after)) == [found]


@seeded
@given(st.text("{} \na", max_size=12), named_object, prose("{}"))
def test_for_typed_input_even_balanced_braces_in_prose_hide_nothing(before, found, after):
    assert found in object_spans(before + found + after, only_json_like=True)


@seeded
@given(prose("{}`"), any_object, prose("{}`"))
def test_a_fenced_object_is_found_whatever_surrounds_it(before, found, after):
    assert found in object_spans(f"{before}\n```json\n{found}\n```\n{after}")


@seeded
@given(st.lists(st.sampled_from([*'{}",:\\\n a', "```json", "```"]), max_size=40).map("".join))
def test_spans_are_disjoint_so_the_work_is_linear(text):
    position = 0
    for span in object_spans(text):
        assert span[0] + span[-1] == "{}"
        position = text.index(span, position) + len(span)


def test_a_balanced_span_that_is_not_json_is_taken_whole():
    assert list(object_spans('{oops {"a": 1}} {"b": 2}')) == ['{oops {"a": 1}}', '{"b": 2}']


@pytest.mark.parametrize("unit", ["{", "}", '{"', '{"a":', ',"\\', ": ", "```json{"])
def test_a_hostile_prompt_is_read_to_its_end(unit):
    # A quadratic scan would need hours for this.
    assert list(object_spans("{" + unit * (1_000_000 // len(unit)) + '\n{"a": 1}'))[-1] == '{"a": 1}'


def depth_of(value):
    members = value.values() if isinstance(value, dict) else value
    return 1 + max(map(depth_of, members), default=0) if isinstance(value, dict | list) else 0


@seeded
@given(values)
def test_depth_is_measured_without_parsing(value):
    assert _depth(json.dumps(value, ensure_ascii=False)) == depth_of(value)
