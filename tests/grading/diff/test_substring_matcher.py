"""`SubstringMatcher` gives the same results as difflib."""

from difflib import SequenceMatcher

from hypothesis import given, settings
from hypothesis import strategies as st

from replaygate.grading.diff.similarity import SubstringMatcher

texts = st.text("ab é語😀", max_size=250) | st.text("ab", max_size=250)


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(texts, texts)
def test_opcodes_equal_those_of_difflib(old, new):
    expected = SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
    assert SubstringMatcher(old, new).get_opcodes() == expected
