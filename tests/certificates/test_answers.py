"""Open answers, samples and abstentions, and tables with very many classes."""

import collections
import itertools
import tracemalloc

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import avgbound_jax as ab
from avgbound_jax import risks

KEY, RNG = jax.random.key(0), np.random.default_rng(0)
M, ABSTAIN, Q = 400, 4, np.array([0.3011, 0.0989, 0.2, 0.25, 0.15])
GOLD = RNG.integers(4, size=M)
SAMPLES = np.where(
    RNG.random((M, 5, 3)) < 0.55, GOLD[:, None, None], RNG.integers(5, size=(M, 5, 3))
)
SAMPLES[:4] = ABSTAIN
VOTES = ab.answer_votes(SAMPLES, GOLD, ABSTAIN)
FREQUENCIES = np.eye(5)[SAMPLES].mean(2)


def test_the_loss_is_the_formula_and_covers_every_tuple():
    cert = ab.certify(VOTES, Q)
    n, k = cert.evidence.n_draws, cert.evidence.n_wrong
    losses = []
    for totals, gold in zip(Q @ FREQUENCIES, GOLD, strict=True):
        own, rivals = totals[gold], np.delete(totals[:4], gold)
        pairs = stats.binom.sf(k - 1, n, (1 - own + rivals[rivals > 0]) / 2)
        whole = stats.binom.sf(k - 1, n, 1 - own - totals[ABSTAIN] / 2)
        losses.append(min(whole, pairs.sum()) if len(pairs) else whole)
    expected = np.mean(losses) / stats.binom.sf(k - 1, n, 0.5)
    assert cert.method == "averaging"
    assert expected <= cert.evidence.loss <= 1.01 * expected
    ab.verify(cert, VOTES)

    # A tuple's true loss is its worst over the rivals, one of which nobody backs.
    said, weights = np.array([0, 1, 2, ABSTAIN]), np.array([0.5, 0.2, 0.1, 0.2])
    exact = 0.0
    for draws in itertools.product(range(4), repeat=3):
        answers = said[list(draws)]
        wrong = ((1 - (answers == 0) + (answers == rival)) / 2 for rival in (1, 2, 3))
        at_least_two = (a * b + a * c + b * c - 2 * a * b * c for a, b, c in wrong)
        exact += weights[list(draws)].prod() * max(at_least_two)
    (rivals,) = ab.answer_votes([said], [0], ABSTAIN).rivals(slice(None), weights)
    tails = stats.binom.sf(1, 3, [rivals.sum(), *(rivals.sum() + rivals[rivals > 0]) / 2])
    assert stats.binom.sf(1, 3, 0.35) <= exact <= min(tails[0], tails[1:].sum())


def test_a_row_on_which_everyone_abstains_is_an_error():
    """Voter j knows point j alone, so no vote can be right on the points that were not drawn."""
    points = np.random.default_rng(0).integers(600, size=300)
    knows, counts = points[:, None] == np.arange(600), np.bincount(points, minlength=600)
    votes = ab.answer_votes(np.where(knows, "yes", None), ["yes"] * 300)
    assert votes.error(counts) == 0
    assert ab.certify(votes, counts).bound >= 0.607
    assert ab.certified_bound(2 * ~knows, np.zeros(300), counts, 3, abstain=2).bound >= 0.607
    assert ab.answer_votes([[None, "?"]], ["a"], "?").error() == 1
    assert ab.vote_error(np.array([[2, 2], [2, 0]]), np.zeros(2), np.ones(2), 3, abstain=2) == 0.5


def test_the_certified_vote_is_the_one_that_answers():
    expected = [
        collections.Counter(dict(enumerate(totals[:4]))).most_common(2)
        for totals in Q @ FREQUENCIES
    ]
    clear = np.array([first[1] > second[1] + 1e-9 for first, second in expected])
    best = np.array([first[0] for first, _ in expected])
    said = ab.majority_answer(SAMPLES, Q, ABSTAIN)
    assert said[clear].tolist() == best[clear].tolist()
    assert said[:4].tolist() == [ABSTAIN] * 4
    assert VOTES.error(Q) == np.mean(~clear | (best != GOLD))
    pure = ab.predict(FREQUENCIES, Q, 5, abstain=ABSTAIN)
    assert pure.tolist() == np.where(clear, best, -1).tolist()


def test_lists_padding_and_frames_are_the_same_votes():
    ragged = [[["a", "b"], "a", []], [("c",), ["d", "c", "c"], None]]
    padded = np.full((2, 3, 4), None)
    padded[0, 0, 1:3], padded[0, 1, 0], padded[1, 0, 3], padded[1, 1, :3] = (
        ["a", "b"],
        "a",
        "c",
        [*"dcc"],
    )
    padded[1, 2, 0] = np.nan
    frame = pd.DataFrame(ragged, columns=[*"xyz"])
    assert len({ab.answer_votes(x, ["a", "c"]).fingerprint() for x in (ragged, padded, frame)}) == 1
    assert ab.majority_answer(frame, pd.Series({"z": 9, "y": 1, "x": 0})).tolist() == ["a", "c"]


def test_samples_do_better_as_one_voter_and_abstentions_as_no_rival():
    flat = ab.answer_votes(SAMPLES.reshape(M, -1), GOLD, ABSTAIN)
    rival = ab.soft_votes(FREQUENCIES, GOLD)
    ours = ab.certify(VOTES, Q).bound
    assert ours <= ab.certify(flat, Q.repeat(3)).bound
    assert ours < ab.certify(rival, Q).bound


@pytest.mark.usefixtures("x64", "strict")
@pytest.mark.parametrize("soft", [False, True])
def test_the_pure_form_agrees(soft):
    votes = VOTES if soft else ab.answer_votes(SAMPLES[..., 0], GOLD, ABSTAIN)
    outputs = FREQUENCIES if soft else SAMPLES[..., 0]
    for weights in (Q**1.1, np.eye(5)[0], np.linspace(1, 1.01, 5)):
        found = ab.certified_bound(outputs, GOLD, weights, 5, abstain=ABSTAIN)
        cert = ab.certify(votes, weights)
        assert float(found.bound) == pytest.approx(cert.bound, abs=2e-7)
        ab.verify(cert, votes)


@pytest.mark.slow
def test_every_call_takes_them():
    certificates = [
        ab.learn(KEY, VOTES),
        ab.learn(KEY, VOTES, prior_fraction=0.3),
        ab.learn(KEY, VOTES, method="tandem"),
        ab.certify(VOTES, Q, risk=risks.selective_error(0.2)),
        ab.certify(VOTES, Q, anytime=True),
        ab.find_threshold(VOTES, 0.05),
        ab.certify_learned(VOTES, ab.learn_vote(KEY, FREQUENCIES, GOLD, 5, abstain=ABSTAIN)),
    ]
    for cert in certificates:
        assert cert.bound < 1
        ab.verify(cert, VOTES)
    assert ab.compare(VOTES, Q)["certify"].bound == ab.certify(VOTES, Q).bound


def test_the_prior_knows_nothing_of_the_counted_rows_samples():
    longer = [[*map(list, row)] for row in SAMPLES.tolist()]
    longer[-1][0] += list(range(10, 40))
    some = (ab.answer_votes(x, GOLD, ABSTAIN).only(np.arange(99)) for x in (SAMPLES, longer))
    assert len({(x.n_classes, x.longest, x.width, x.fingerprint()) for x in some}) == 1


@pytest.mark.parametrize(
    ("answers", "gold", "message"),
    [
        ([["a"], ["a", "b"]], ["a", "a"], "the same voters on every row"),
        (["a", "b"], ["a", "b"], "shape"),
        ([["a"]], ["a", "b"], "gold must have one answer a row"),
        ([["a"]], [None], "gold must not hold missing"),
        ([["a"]], ["?"], "which is the answer that abstains"),
        ([["1"]], [1], "only one of them is text"),
        ([[[["a"]]]], ["a"], "an answer must be text or a number"),
    ],
)
def test_bad_input_is_named(answers, gold, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ab.answer_votes(answers, gold, "?")


NUMBERS = RNG.integers(10, 999, size=300)
TEXTS = NUMBERS.astype(str).tolist()


@pytest.mark.parametrize("make", [ab.answer_votes, ab.hard_votes])
@pytest.mark.parametrize("spell", [int, str.encode, "{}.0".format, " {}\n".format, "${}.".format])
def test_a_voter_that_spells_the_gold_otherwise_is_refused(make, spell):
    with pytest.raises(ValueError, match=r"voter 1's answers count as wrong only for their type"):
        make([[text, spell(text)] for text in TEXTS], TEXTS)


def test_a_few_other_spellings_only_warn():
    said = [["0" if row % 5 == 0 else text] for row, text in enumerate(TEXTS)]
    said[1] = [TEXTS[1] + ".0"]
    with pytest.warns(UserWarning, match="some of voter 0's answers"):
        assert ab.answer_votes(said, TEXTS).error() == 61 / 300
    with pytest.warns(UserWarning, match="'C' where the truth is 'c'"):  # Each is right somewhere.
        ab.answer_votes([["c"], ["C"], ["C"]], [*"cCc"])
    assert ab.answer_votes([["paris"]], ["Paris"], exact=True).error() == 1
    assert ab.majority_vote([[*"cCC"]]).tolist() == ["C"]
    with pytest.raises(ValueError, match="type or spelling"):
        ab.answer_votes(np.float32([[0.1]]), [0.1])


@pytest.mark.parametrize("kind", [list, tuple, set, np.array])
def test_several_marks_abstain(kind):
    said, marks = [["a", "?", "?", "", ""], ["", "?", None, "", ""]], kind(["", "?"])
    assert ab.answer_votes(said, ["a", "a"], marks).error() == 0.5
    assert ab.majority_answer(said, None, marks).tolist() == ["a", ""]


def test_samples_are_numbered_and_padded_as_saved_certificates_expect():
    votes = ab.answer_votes([[[*"zaz?"], []], ["y", ["z", None, "y"]]], ["a", "q"], "?")
    expected = [[[1, 0, 1, -1], [-1, -2, -2, -2]], [[1, -2, -2, -2], [2, 1, -2, -2]]]
    assert votes.read(slice(None)).tolist() == expected
    assert votes.read(np.array([1, 0])).tolist() == expected[::-1]
    assert votes.voter_errors(slice(None)).all()


def test_one_long_list_costs_only_its_own_memory():
    said = RNG.integers(9, size=(2000, 8)).tolist()
    said[0][0] = list(range(2000))
    tracemalloc.start()
    votes = ab.answer_votes(said, RNG.integers(9, size=2000))
    ab.verify(ab.certify(votes), votes)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2000 * 8 * 2000


def test_repeated_questions_count_once():
    rng = np.random.default_rng(0)
    gold, is_hard = rng.integers(2000, size=300), rng.random((300, 1)) < 0.3

    def ask(hard):
        return gold[:, None] + (rng.random((300, 3)) < np.where(hard, 0.9, 0.1))

    def certified(said, **options):
        return ab.certify(ab.answer_votes(np.vstack(said), np.tile(gold, len(said))), **options)

    once = ask(is_hard)
    assert certified([once] * 3).bound == pytest.approx(certified([once]).bound)
    again = [once, ask(is_hard)]
    assert certified(again).bound > certified(again, waive="copies").bound
    # Rows that share a gold and nothing else are no copies, as in a table with balanced classes.
    assert not certified([ask(False), ask(False)]).copies


def test_repeated_choices_are_found_by_their_answers():
    said = SAMPLES[..., 0]
    twice = ab.certify(ab.answer_votes(np.tile(said, (2, 1)), np.tile(GOLD, 2)))
    assert twice.bound == pytest.approx(ab.certify(ab.answer_votes(said, GOLD)).bound)


def test_a_rounded_probability_is_no_logit():
    assert ab.soft_votes([[[1.00001, 1e-5]]], [0]).error() == 0
    with pytest.raises(ValueError, match="clip rounding errors"):
        ab.soft_votes([[[1.00001, -1e-5]]], [0])


def test_a_risk_of_one_class_is_refused():
    with pytest.raises(ValueError, match="class_error needs classes that all rows share"):
        ab.certify(VOTES, risk=risks.class_error(0))


def test_the_cost_does_not_grow_with_the_table_s_classes():
    few, offsets = SAMPLES[..., 0], 50 * np.arange(M)
    many, labels = few + offsets[:, None], GOLD + offsets
    votes = ab.hard_votes(many, labels, classes=np.arange(50 * M))
    cert = ab.certify(votes, Q)
    assert cert.bound == ab.certify(ab.hard_votes(few, GOLD), Q).bound
    ab.verify(cert, votes)
    tracemalloc.start()
    ab.verify(ab.certify(votes, risk=risks.false_discovery(int(labels[7]))), votes)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < M * 50 * M

    def pure(outputs, labels):
        vote = outputs, labels, Q, 50 * M
        return ab.certified_bound(*vote).bound, ab.vote_error(*vote), ab.predict(outputs, *vote[2:])

    program = jax.jit(pure).lower(many, labels).compile()
    assert program.memory_analysis().temp_size_in_bytes < M * 50 * M
    bound, error, said = program(many, labels)
    assert (bound, error) == pytest.approx((cert.bound, cert.sample_error), rel=2e-3)
    assert np.mean(said != labels) == pytest.approx(cert.sample_error)


def test_abstaining_is_no_class_of_a_balanced_error():
    found = ab.certified_bound(GOLD[:, None], GOLD, None, 5, abstain=4, risk=risks.balanced_error())
    assert found.bound < 0.06
