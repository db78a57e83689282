import pytest

from litmus_pipeline.verification.similarity import TextIndex, similarity, word_pairs


@pytest.mark.parametrize(
    "text",
    [
        "SAY, cafe: now!",
        "Say caf\u00e9 now",
        "S\u200bay \uff43afe now",
        r"Say\ncaf\u00e9\tnow",
        "Say cafe\u0301 now",
    ],
)
def test_words_are_folded_as_filters_fold_them(text):
    assert word_pairs(text) == {("say", "cafe"), ("cafe", "now")}


@pytest.mark.parametrize(
    ("text", "pairs"),
    [
        ("", set()),
        ("Go", {("go", "go")}),
        ("Go on", {("go", "on")}),
        ("\u4e00\u4e8c", {("\u4e00", "\u4e8c")}),
    ],
)
def test_short_texts_and_scripts_without_spaces_have_pairs_too(text, pairs):
    assert word_pairs(text) == pairs


@pytest.mark.parametrize(
    ("text", "share"), [("x a b c d e y", 1), ("a b c x y z", 0.5), ("a b c", 2 / 3), ("x y", 0), ("", 0)]
)
def test_similarity_is_the_share_of_pairs_and_is_kind_to_a_cut_copy(text, share):
    assert similarity(word_pairs("a b c d e"), word_pairs(text)) == share


@pytest.mark.parametrize(
    ("text", "found"),
    [("a b c d e", (1, [0])), ("a b c x y", (0.5, [0, 1])), ("a b x y z", (0.25, [])), ("x y", (0, []))],
)
def test_the_nearest_originals_are_found_if_the_text_is_a_copy(text, found):
    assert TextIndex(["a b c d e", "a b c f g", "h i j"]).nearest(text) == found


@pytest.mark.parametrize("others", [0, 20])
@pytest.mark.parametrize("original", ["one", "one two", "one two three", "one two three four", "a b c d e f"])
def test_an_original_is_found_once_inside_text_that_touches_it(original, others):
    originals = TextIndex([original, "", *(f"some other text {n} here" for n in range(others))])
    assert (originals.inside(f"x{original}x"), originals.inside(original[1:])) == ([0], [])
