import hashlib
import unicodedata
from collections import Counter
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from sklearn.naive_bayes import MultinomialNB

from streamclf import DataError, LDAClassifier, LimitError, NaiveBayesClassifier, UsageError, load
from streamclf.features.layout import Layout
from streamclf.features.steps.hashing import Hashed, Text, default_bits

PRIME, WORD = 0x100000001B3, 2**64


def mixed(state):
    state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 % WORD
    state = (state ^ state >> 27) * 0x94D049BB133111EB % WORD
    return state ^ state >> 31


def hash_of(kind, column, token):
    """The stored format's hash function, as its documentation gives it."""
    digest = hashlib.blake2b(f"{kind} {column}".encode(), digest_size=8).digest()
    state = int.from_bytes(digest, "little")
    for byte in b"\xff" if token is None else token.encode():
        state = (state ^ byte) * PRIME % WORD
    return mixed(state)


def word_counts(words, bits=20):
    hashes = [hash_of("text", "c", unicodedata.normalize("NFKD", word)) for word in words]
    pairs = [mixed((first * PRIME + second) % WORD) for first, second in pairwise(hashes)]
    return Counter(each % 2**bits for each in hashes + pairs)


def rows_of(step, column):
    """Each row's value by slot. The column is sliced, as a batch's may be."""
    table = pa.record_batch({"c": pa.concat_arrays([column, column])}).slice(len(column))
    rows = step.entries(table, str).to_scipy()
    return [dict(zip(row.indices.tolist(), row.data.tolist(), strict=True)) for row in rows]


@pytest.mark.parametrize(
    ("column", "tokens"),
    [
        (pa.array([7, None, -3]), [["7"], [None], ["-3"]]),
        (pa.array([7.0, np.nan]), [["7"], [None]]),
        (pa.array(["7", "", None, "É"]).dictionary_encode(), [["7"], [""], [None], ["É"]]),
        (pa.array([None, ["a", "a"], [], None, [None]]), [[None], ["a", "a"], [], [None], [None]]),
        (pa.array([[1, 2]], pa.list_(pa.int8(), 2)), [["1", "2"]]),
        (pa.array([[], []], pa.list_(pa.string())), [[], []]),
        (pa.array([[], []], pa.list_(pa.int64())), [[], []]),
        (pa.nulls(1), [[None]]),
    ],
)
def test_values_are_hashed_by_their_text(column, tokens):
    expected = [Counter(hash_of("hash", "c", token) % 2**20 for token in row) for row in tokens]
    assert rows_of(Hashed("c", 20), column) == expected


TEXTS = {
    "The cat, the CAT's hat_2!": "the cat the cat s hat_2",
    "": "",
    " ... ": "",
    "Ünï—cafe\u0301 ＣＡＦÉ Привет": "ünï café café привет",
    "東京タワーがabc好き。𠮷": "東 京 タ ワ ー が abc 好 き 𠮷",
    "กินข้าว ok🙂🙂": "กิ น ข้ า ว ok 🙂 🙂",
    "한국어 हिन्दी": "한국어 हिन्दी",
}


def test_words_and_pairs_in_any_script():
    expected = [word_counts(words.split()) for words in TEXTS.values()]
    counts = Text("c", 20, "counts")
    assert rows_of(counts, pa.array([*TEXTS, None])) == [*expected, {}]
    assert [rows_of(counts, pa.array([text]))[0] for text in TEXTS] == expected
    assert rows_of(counts, pa.nulls(2)) == [{}, {}]
    for row, counted in zip(rows_of(Text("c", 20), pa.array(list(TEXTS))), expected, strict=True):
        weights = 1 + np.log([counted[slot] for slot in row])
        assert_allclose(list(row.values()), weights / np.linalg.norm(weights), rtol=1e-6)


def test_a_document_of_ten_megabytes():
    table = pa.record_batch({"c": ["a b " * 2_500_000, "x" * 10_000_000]})
    rows = Text("c", 20).entries(table, str).to_scipy()
    assert rows.getnnz(axis=1).tolist() == [4, 1]
    assert_allclose(rows.data, [0.5, 0.5, 0.5, 0.5, 1], rtol=1e-6)


def test_each_entry_knows_its_column():
    layout = Layout((Hashed("id", 3), Hashed("tags", 3), Text("memo", 3)))
    table = pa.record_batch({"id": [1, 2], "tags": [["a", "b"], []], "memo": ["x", "y z"]})
    sparse = layout.extract(table, str)[0].sparse.take(np.array([1, 0]))
    columns = [layout.sparse[origin].column for origin in sparse.origins]
    assert columns == ["id", "memo", "memo", "memo", "id", "tags", "tags", "memo"]


def test_default_slots_follow_the_classes():
    assert [default_bits(classes) for classes in (2, 8, 9, 77, 5000)] == [20, 20, 19, 16, 12]


def messages(rows=300):
    random = np.random.default_rng(0)
    y = np.sort(random.integers(0, 3, rows))
    words = [[f"w{w}" for w in random.integers(k, 9 + k, random.integers(6))] for k in y]
    table = {"c": [" ".join(row) for row in words], "user": random.integers(0, 20, rows) + y}
    return pa.table(table | {"w": random.uniform(0.5, 2, rows), "y": y}), words


def test_naive_bayes_is_multinomial_and_updates_exactly(tmp_path):
    table, words = messages()
    counts = np.zeros((len(table), 64))
    for row, own, user in zip(counts, words, table["user"].to_pylist(), strict=True):
        np.add.at(row, np.fromiter(word_counts(own, 6).elements(), int), 1)
        row[hash_of("hash", "user", str(user)) % 64] += 1
    counts = counts[:, counts.any(axis=0)]  # the vocabulary
    expected = MultinomialNB().fit(counts, table["y"], table["w"]).predict_proba(counts)

    whole = NaiveBayesClassifier(text="c", hash="user", hash_bits=6).fit(table, "y", "w")
    assert (whole.result_.passes, whole.result_.features) == (2, 64)
    assert_allclose(whole.predict_proba(table), expected, atol=1e-12)
    first = NaiveBayesClassifier(**whole.get_params()).fit(table[150:], "y", "w")
    first.save(tmp_path / "model")
    updated = load(tmp_path / "model").partial_fit(table[:150], "y")  # with a new class
    assert_allclose(updated.predict_proba(table), expected, atol=1e-12)


@pytest.mark.parametrize(
    ("estimator", "error", "message"),
    [
        (
            LDAClassifier(text="c"),
            UsageError,
            "`LDAClassifier` takes no hashed columns.*'naive-bayes'",
        ),
        (NaiveBayesClassifier(hash_bits=8), UsageError, "only with `hash` or `text`"),
        (NaiveBayesClassifier(hash="y"), UsageError, "`hash` names 'y', which is not a feature"),
        (NaiveBayesClassifier(hash="user", exclude="user"), UsageError, "not a feature"),
        (NaiveBayesClassifier(text="user"), DataError, "'user' holds int64.*use `hash`"),
        (
            NaiveBayesClassifier(text="c", hash_bits=28, memory_limit="2GB"),
            LimitError,
            "3 classes and 268,435,458 features.*`hash_bits`",
        ),
    ],
)
def test_refusals(estimator, error, message):
    with pytest.raises(error, match=message):
        estimator.fit(messages()[0], "y")
