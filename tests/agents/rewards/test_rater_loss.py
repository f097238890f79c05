"""`RaterLoss`: its value, its estimates of β, its saved state and its use across processes."""

import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.checkpoint import checkpoint

from relrat_agents.rewards import RaterLoss
from relrat_agents.rewards.rater_loss.config import DEFAULT_RATER_LOSS_CONFIG
from relrat_agents.rewards.rater_loss.repetition import compute_agreement_weights
from relrat_agents.rewards.rater_loss.score_model import ScoredPairs, calibrate_scores
from tests.support.rater_loss_trials import Schedule, make_scaled_loss, train_in_rounds

PROJECT_DIRECTORY = Path(__file__).parents[3]
SAVED_DIRECTORY = PROJECT_DIRECTORY / "tests" / "saved"
# Already on the reported scale: the divisor is max(mean β, mean |β| / 2), which is 1 here.
TRUE_RATIONALITIES = torch.tensor([3.0, 3.0, 1.0, 0.0, -3.0])
ORDINARY_RATER = 2
CONTRARY_RATER = 4
FEATURE_COUNT = 8


def sample_pairs(pair_count=1500, seed=0, rationalities=TRUE_RATIONALITIES):
    """Return the chosen features, rejected features and rater of each pair. The utility is feature 0."""
    torch.manual_seed(seed)
    first, second = torch.randn(2, pair_count, FEATURE_COUNT)
    raters = torch.arange(pair_count) % len(rationalities)
    probabilities = torch.sigmoid(torch.as_tensor(rationalities)[raters] * (first - second)[:, 0])
    is_first_chosen = (torch.rand(pair_count) < probabilities)[:, None]
    return first.where(is_first_chosen, second), second.where(is_first_chosen, first), raters


def sample_true_scores(pair_count=1500, rationalities=TRUE_RATIONALITIES):
    """Return `sample_pairs` with the true utilities instead of the features."""
    chosen, rejected, raters = sample_pairs(pair_count, rationalities=rationalities)
    return chosen[:, 0], rejected[:, 0], raters


def get_rationalities(loss):
    return np.array([loss.rationalities[rater] for rater in range(len(TRUE_RATIONALITIES))])


def measure_loss_terms(loss, rater_count=5):
    """Return the β and the sample weight that `loss`, with `reduction="none"`, applies to each rater."""
    with torch.no_grad():
        at_zero, at_one = (
            loss(torch.full([rater_count], score), torch.zeros(rater_count), range(rater_count)).numpy()
            for score in (0.0, 1.0)
        )
    sample_weights = at_zero / np.log(2)
    return -np.log(np.expm1(at_one / sample_weights)), sample_weights


def count_recorded_pairs(loss):
    with np.load(io.BytesIO(loss.get_extra_state().numpy().tobytes())) as archive:
        return len(archive["rows"])


def load_saved_state(file_name):
    return torch.load(SAVED_DIRECTORY / file_name, weights_only=True)


def test_initial_loss_and_gradient_are_those_of_bradley_terry():
    chosen = torch.tensor([[1.0], [0.0]], requires_grad=True)
    losses = RaterLoss(["ann", "bob"] * 9, reduction="none")(chosen, torch.zeros(2), ["bob", "ann"])
    assert losses.tolist() == pytest.approx([-np.log(0.731059), np.log(2)], abs=1e-5)
    losses.sum().backward()
    assert chosen.grad.ravel().tolist() == pytest.approx([-0.268941, -0.5], abs=1e-5)


def test_tie_and_soft_label_give_cross_entropy():
    losses = RaterLoss(reduction="none")(torch.ones(2), torch.zeros(2), ["ann", "bob"], [0.5, 0.8])
    assert losses.tolist() == pytest.approx([0.813262, 0.513262], abs=1e-5)


def test_label_outside_unit_interval_is_rejected():
    with pytest.raises(ValueError, match="from 0 to 1"):
        RaterLoss()(torch.ones(1), torch.zeros(1), ["ann"], [2])


LOSS_FACTORIES = {
    "each pair's rater": RaterLoss,
    "the number of pairs": lambda raters: RaterLoss(pairs=len(raters)),
    "each rater once": lambda raters: RaterLoss(list(raters.unique())),
}


@pytest.mark.parametrize(
    ("factory_name", "seed"),
    [
        ("each pair's rater", 0),
        ("the number of pairs", 0),
        ("the number of pairs", 1),
        *(("each rater once", seed) for seed in range(6)),
    ],
)
def test_memorizing_the_labels_does_not_change_rationalities(factory_name, seed):
    chosen, rejected, raters = sample_pairs(seed=seed)
    model = torch.nn.Linear(FEATURE_COUNT, 1)
    pair_offsets = torch.zeros(len(raters), 1, requires_grad=True)  # a parameter for each label
    loss = LOSS_FACTORIES[factory_name](raters)
    for _ in range(4):
        # Resetting Adam's moments keeps the steps large once the guesser's β, and so the gradient, is near 0.
        parameter_groups = [{"params": model.parameters()}, {"params": [pair_offsets], "lr": 0.3}]
        optimizer = torch.optim.Adam(parameter_groups, 0.03, fused=True)
        for batch in torch.randperm(len(raters)).split(25):
            optimizer.zero_grad()
            loss(model(chosen[batch]) + pair_offsets[batch], model(rejected[batch]), raters[batch]).backward()
            optimizer.step()

    expert, other_expert, ordinary, guesser, contrary = get_rationalities(loss)
    is_chosen_ahead = model(chosen) + pair_offsets > model(rejected)
    assert is_chosen_ahead[raters == ORDINARY_RATER].float().mean() > 0.95  # 0.73 with the true utilities
    assert min(expert, other_expert) > ordinary > 0.5
    assert abs(guesser) < 0.15 * expert
    assert contrary < -1.5


@pytest.mark.parametrize("seed", [1, 5])
def test_rationalities_are_estimated_when_the_buffer_grows_in_rounds(seed):
    chosen, rejected, raters = sample_pairs(1000, seed)
    model = torch.nn.Sequential(torch.nn.Linear(FEATURE_COUNT, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1))
    optimizer = torch.optim.Adam(model.parameters(), 3e-3, fused=True)
    loss = RaterLoss()
    for buffer_size in np.repeat(range(100, 1001, 100), 5):
        for batch in torch.randperm(buffer_size).split(50):
            optimizer.zero_grad()
            loss(model(chosen[batch]), model(rejected[batch]), raters[batch]).backward()
            optimizer.step()
    assert get_rationalities(loss) == pytest.approx(TRUE_RATIONALITIES.numpy(), rel=0.4, abs=0.6)


@pytest.mark.parametrize(
    "options", [{}, {"raters_per_pair": 3}, {"row_copies": 2}], ids=["distinct", "shared", "duplicated"]
)
def test_loss_without_arguments_closes_most_of_the_gap_to_true_rationalities(options):
    rationalities = (2, 2, 0, 0, -2)
    schedule = Schedule(round_count=5, rows_per_round=300, **options)
    fixed, estimated, true = (
        train_in_rounds(0, loss, rationalities, schedule)
        for loss in (make_scaled_loss([1] * 5), RaterLoss(), make_scaled_loss([3.3, 3.3, 0, 0, -3.3]))
    )
    assert estimated - fixed > 0.8 * (true - fixed) > 0.2


def simulate_scored_pairs(seed, rationalities, qualities, memorized_margins=0.0):
    """Return pairs whose score difference is `qualities` × the true one, plus noise and memorization."""
    rng = np.random.default_rng(seed)
    raters = rng.integers(len(rationalities), size=len(qualities))
    utilities = rng.normal(0, 1.5, len(qualities))
    labels = 1.0 * (rng.logistic(size=len(qualities)) < np.array(rationalities)[raters] * utilities)
    differences = (
        qualities * utilities + rng.normal(0, 0.5, len(labels)) + memorized_margins * (2 * labels - 1)
    )
    return ScoredPairs(differences, labels, raters, np.ones(len(labels)))


def calibrate_unknown_epochs(pairs):
    return calibrate_scores(pairs, pairs.rater_indices.max() + 1, False, DEFAULT_RATER_LOSS_CONFIG)


@pytest.mark.parametrize("seed", range(5))
def test_memorized_scores_are_discounted_and_a_sudden_improvement_is_not(seed):
    is_after_step = np.arange(20_000) >= 1500
    memorized = simulate_scored_pairs(seed, [3, 3, 1, 0], np.ones(20_000), 1.0 * is_after_step)
    improved = simulate_scored_pairs(seed, [3, 3, 1, 0], 0.3 + is_after_step)
    weights = calibrate_unknown_epochs(memorized).evidence_weights
    assert weights[~is_after_step].sum() > 2 * weights[is_after_step].sum()
    assert calibrate_unknown_epochs(improved).evidence_weights[10_000:].mean() > 0.5


def test_held_out_scores_are_not_discounted_after_a_reversed_initialization():
    qualities = np.where(np.arange(1500) < 32, -1.0, 1.0)
    for seed in range(10):
        pairs = simulate_scored_pairs(seed, [3, 3, 1, 0, -3], qualities)
        assert calibrate_unknown_epochs(pairs).evidence_weights[750:].mean() > 0.5


def test_scores_of_one_rater_are_not_discounted_and_zero_scores_give_zero_logits():
    pairs = simulate_scored_pairs(0, [2], np.ones(400), 1.0 * (np.arange(400) > 300))
    assert calibrate_unknown_epochs(pairs).evidence_weights[200:].min() > 0.5
    assert not calibrate_unknown_epochs(pairs._replace(score_differences=np.zeros(400))).logits.any()


def test_logits_keep_one_sign_when_the_model_reverses():
    qualities = np.where(np.arange(2000) < 800, -1.0, 1.0)
    pairs = simulate_scored_pairs(0, [3, 3, 1, 0], qualities)
    margins = calibrate_unknown_epochs(pairs).logits * (2 * pairs.labels - 1)
    assert margins[:600].mean() == pytest.approx(margins[1200:].mean(), rel=0.3)


def test_only_the_first_epoch_in_training_mode_updates_rationalities():
    chosen, rejected, raters = sample_true_scores(20_000)
    loss = RaterLoss(raters).eval()
    loss(chosen, rejected, [*raters.tolist()[1:], "unregistered"])
    assert list(loss.rationalities.values()) == pytest.approx([1] * 5)

    loss.train()(chosen, rejected, raters)
    first_epoch_estimates = loss.rationalities
    assert get_rationalities(loss) == pytest.approx(TRUE_RATIONALITIES.numpy(), rel=0.3, abs=0.2)

    loss(torch.full((20_000,), 9.0), torch.zeros(20_000), raters)
    assert loss.rationalities == first_epoch_estimates


def test_loss_applies_the_rationalities_when_the_raters_clearly_differ():
    loss = RaterLoss(reduction="none", pairs=1500)
    loss(*sample_true_scores())
    rationalities, sample_weights = measure_loss_terms(loss)
    assert rationalities == pytest.approx(get_rationalities(loss), abs=1e-3)
    assert sample_weights == pytest.approx(1)


def test_loss_keeps_equal_rationalities_when_the_difference_is_weak():
    loss = RaterLoss(reduction="none")
    loss(*sample_true_scores(500, [1.3, 1.3, 1, 0.6, 0.6]))
    assert np.ptp(get_rationalities(loss)) > 0.3
    assert measure_loss_terms(loss)[0] == pytest.approx(1, abs=0.03)


def test_equal_raters_are_final_after_three_epochs():
    chosen, rejected, raters = sample_true_scores(200, [1.0] * 5)
    loss = RaterLoss(raters)
    for _ in range(5):
        loss(chosen, rejected, raters)
    assert count_recorded_pairs(loss) == 600


@pytest.mark.parametrize(("reference", "expected_signs"), [(None, [1, 1, 1, 1]), (3, [-1, -1, 1, 1])])
def test_half_of_the_raters_are_reversed_only_by_a_reference(reference, expected_signs):
    loss = RaterLoss(reference=reference, reduction="none")
    loss(*sample_true_scores(600, [2.0, 2.0, -2.0, -2.0]))
    assert np.sign(measure_loss_terms(loss, 4)[0]).tolist() == expected_signs


def test_sample_weights_are_inverse_design_effects():
    chosen, rejected, _ = sample_true_scores(400, [1.0])
    loss = RaterLoss(reduction="none")
    loss(chosen, rejected, [0, 0, 0, 1] * 100)
    # The size-biased count is (300² + 100²) / 400 = 250, so the design effects are 2.2 and 1.4.
    assert measure_loss_terms(loss, 2)[1] == pytest.approx([0.875, 1.375])


@pytest.mark.parametrize(
    ("rater_0_rows", "expected_weights"),
    [
        pytest.param(np.arange(300) // 3, [2 / 3, 2], id="every row three times"),
        # The mean number of distinct pairs is (100 / 30 + 100) / 2, so the duplication factor is 1.94.
        pytest.param(np.arange(100).clip(29), [0.824, 1.176], id="one row thirty times"),
    ],
)
def test_copies_of_a_row_share_one_weight(rater_0_rows, expected_weights):
    chosen, rejected, _ = sample_true_scores(400, [1.0])
    rows = np.r_[rater_0_rows, 300:400]
    loss = RaterLoss(reduction="none")
    loss(chosen[rows], rejected[rows], (rows >= 300).astype(int))
    assert measure_loss_terms(loss, 2)[1] == pytest.approx(expected_weights, abs=1e-3)


def test_equal_scores_of_a_constant_model_are_not_copies():
    chosen, rejected, _ = sample_true_scores(400, [1.0])
    chosen[:8] = 0
    rejected[:8] = 0
    loss = RaterLoss(reduction="none")
    loss(chosen, rejected, [0, 0, 0, 1] * 100)
    assert measure_loss_terms(loss, 2)[1] == pytest.approx([0.875, 1.375])


@pytest.mark.parametrize("orientation", [1, -1])
@pytest.mark.parametrize(("training_sign", "expected_weight"), [(1, 0.2**3), (-1, 1)])
def test_low_agreement_lowers_the_weight_of_a_rater_trained_with_that_sign(
    orientation, training_sign, expected_weight
):
    # Raters 0 to 2 have the agreements 1, 0 and −1 on 40 pairs each, and rater 3 has no pairs.
    differences = orientation * np.tile([1.0, 1, -1, 1, -1, -1], 20)
    pairs = ScoredPairs(differences, np.ones(120), np.arange(120) % 3, np.tile([1, training_sign, -1], 40))
    weights = compute_agreement_weights(pairs, np.array([1, 1, -1, 1]), DEFAULT_RATER_LOSS_CONFIG)
    # Ten more pairs at the mean of 2/3 give the agreements 14/15, 2/15 and 14/15, whose mean is 10/15.
    assert weights == pytest.approx([1, expected_weight, 1, 1])


def test_chance_agreement_that_recurs_in_each_epoch_gives_guessers_no_vote():
    # The scores follow rater 4, whom raters 0 and 1 oppose. The guessers 2 and 3 agree in 22 of 40 pairs.
    agreeing_counts = torch.tensor([4, 4, 22, 22, 38])
    raters = torch.arange(200) % 5
    differences = torch.where(torch.arange(200) // 5 < agreeing_counts[raters], 1.0, -1.0)
    rows = torch.cat([torch.randperm(200, generator=torch.manual_seed(epoch)) for epoch in range(100)])
    offsets = torch.arange(len(rows)) / 2  # so that no rows are copies
    loss = RaterLoss()
    loss(offsets + differences[rows], offsets, raters[rows])
    assert loss.rationalities[0] > 0 > loss.rationalities[CONTRARY_RATER]


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
def test_nothing_is_recorded_without_gradients(context):
    loss = RaterLoss()
    with context():
        loss(*sample_true_scores())
    assert loss.rationalities == {}
    assert count_recorded_pairs(loss) == 0


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_activation_checkpointing_changes_neither_the_state_nor_the_gradient(use_reentrant):
    chosen, rejected, raters = sample_true_scores(300)
    plain = RaterLoss()
    checkpointed = RaterLoss()
    plain_scores = chosen.clone().requires_grad_()
    checkpointed_scores = chosen.clone().requires_grad_()
    plain(plain_scores, rejected, raters).backward()
    checkpoint(checkpointed, checkpointed_scores, rejected, raters, use_reentrant=use_reentrant).backward()
    assert count_recorded_pairs(checkpointed) == 300
    assert checkpointed.rationalities == plain.rationalities
    assert torch.equal(checkpointed_scores.grad, plain_scores.grad)


def test_retained_graph_is_recorded_once():
    loss = RaterLoss()
    value = loss(torch.ones(2, requires_grad=True), torch.zeros(2), [0, 1])
    value.backward(retain_graph=True)
    value.backward()
    assert count_recorded_pairs(loss) == 2


@pytest.mark.parametrize("non_finite_score", [np.inf, -np.inf, np.nan])
def test_grad_scaler_skips_a_non_finite_step(non_finite_score):
    chosen, rejected, raters = sample_true_scores()
    chosen[7] = non_finite_score
    weight = torch.ones(1, requires_grad=True)
    optimizer = torch.optim.SGD([weight], 0.1)
    scaler = torch.amp.GradScaler("cpu")
    loss = RaterLoss(raters)
    is_step_skipped = []
    for batch in torch.arange(1500).split(750):
        optimizer.zero_grad()
        scaler.scale(loss(weight * chosen[batch], weight * rejected[batch], raters[batch])).backward()
        scaler.step(optimizer)
        scaler.update()
        is_step_skipped.append(weight.item() == 1)
    assert is_step_skipped == [True, False]
    assert weight.isfinite()
    assert get_rationalities(loss) == pytest.approx(TRUE_RATIONALITIES.numpy(), rel=0.4, abs=0.3)


# Dynamo reads `.grad` of the tensors that cross any graph break.
@pytest.mark.filterwarnings("ignore:The .grad attribute of a Tensor that is not a leaf")
def test_compiled_step_has_one_graph_and_the_same_rationalities():
    chosen, rejected, raters = sample_true_scores(600)
    weight = torch.ones(1, requires_grad=True)
    graphs = []

    def record_graph(graph, _inputs):
        graphs.append(graph)
        return graph

    def run_step(loss, chosen, rejected, raters):
        loss(weight * chosen, weight * rejected, raters).backward()

    run_compiled_step = torch.compile(run_step, backend=record_graph)
    eager = RaterLoss()
    compiled = RaterLoss()
    for batch in zip(chosen.split(150), rejected.split(150), raters.split(150), strict=True):
        run_step(eager, *batch)
        run_compiled_step(compiled, *batch)
    assert len(graphs) == 1
    assert compiled.rationalities == eager.rationalities


def test_checkpoint_resumes_in_the_middle_of_an_epoch():
    chosen, rejected, raters = sample_true_scores()
    uninterrupted = RaterLoss(raters)
    uninterrupted(chosen[:700], rejected[:700], raters[:700])
    file = io.BytesIO()
    torch.save(uninterrupted.state_dict(), file)
    resumed = RaterLoss(raters)
    resumed.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))

    remaining_pairs = chosen[700:], rejected[700:], raters[700:]
    assert resumed(*remaining_pairs) == uninterrupted(*remaining_pairs)
    assert resumed.rationalities == uninterrupted.rationalities


def test_state_holds_only_tensors_and_is_keyed_by_rater_id():
    chosen, rejected, raters = sample_true_scores()
    rater_ids = np.array(["expert", "other expert", "ordinary", "guesser", "contrary"])[raters]
    trained = RaterLoss(rater_ids)
    trained(chosen, rejected, rater_ids)
    state = trained.state_dict()
    assert all(isinstance(value, torch.Tensor) for value in state.values())
    for loaded in (RaterLoss(rater_ids[::-1]), RaterLoss()):
        loaded.load_state_dict(state)
        assert loaded.rationalities == trained.rationalities


def test_version_1_state_loads_and_continues():
    chosen, rejected, raters = sample_true_scores(300)
    loss = RaterLoss(raters)
    loss.load_state_dict(load_saved_state("rater-loss-1.pt"))
    assert get_rationalities(loss) == pytest.approx([2.972, 2.202, 0.591, -0.15, -4.085], abs=1e-3)
    loss(chosen[200:], rejected[200:], raters[200:])
    assert loss.rationalities[CONTRARY_RATER] < -1 < 1 < loss.rationalities[0]


def test_version_3_state_loads_and_continues():
    chosen, rejected, raters = sample_true_scores(300)
    loss = RaterLoss()
    loss.load_state_dict(load_saved_state("rater-loss-3.pt"))
    assert get_rationalities(loss) == pytest.approx([2.385, 2.002, 0.912, -0.048, -4.655], abs=1e-3)
    loss(chosen[200:], rejected[200:], raters[200:])
    assert loss.rationalities[CONTRARY_RATER] < -1 < 1 < loss.rationalities[0]


def test_version_4_state_loads_with_its_loss_terms():
    loss = RaterLoss(reduction="none")
    loss.load_state_dict(load_saved_state("rater-loss-4.pt"))
    rationalities, sample_weights = measure_loss_terms(loss)
    assert get_rationalities(loss) == pytest.approx([1.836, 1.929, 1.235, 0.0, 0.0], abs=1e-3)
    assert rationalities == pytest.approx([1.341, 1.379, 1.096, 0.592, 0.592], abs=1e-3)
    assert sample_weights == pytest.approx([0.953, 1.136, 1.007, 0.904, 1.068], abs=1e-3)


def test_version_5_state_keeps_its_copy_counts():
    loss = RaterLoss(reduction="none")
    loss.load_state_dict(load_saved_state("rater-loss-5.pt"))
    assert measure_loss_terms(loss, 2)[1] == pytest.approx([2 / 3, 2])
    chosen, rejected, _ = sample_true_scores(400, [1.0])
    loss(chosen, rejected, [0, 0, 0, 1] * 100)  # refits, on a batch with no copies
    assert measure_loss_terms(loss, 2)[1] == pytest.approx([2 / 3, 2])


@pytest.mark.parametrize(("reference", "honest_sign"), [(None, 1), (0, 1), (4, -1)])
@pytest.mark.parametrize("seed", range(2))
def test_head_count_or_reference_reverses_a_model_that_follows_decisive_liars(seed, reference, honest_sign):
    chosen, rejected, raters = sample_pairs(1000, seed, [0.5, 0.5, 0.5, -10, -10])
    weights = (-honest_sign * torch.eye(FEATURE_COUNT)[0]).requires_grad_()
    optimizer = torch.optim.Adam([weights], 0.1, fused=True)
    loss = RaterLoss(reference=reference)
    for batch in torch.cat([torch.randperm(1000) for _ in range(2)]).split(40):
        optimizer.zero_grad()
        loss(chosen[batch] @ weights, rejected[batch] @ weights, raters[batch]).backward()
        optimizer.step()
    assert (honest_sign * np.sign(get_rationalities(loss))).tolist() == [1, 1, 1, -1, -1]
    assert honest_sign * weights[0] > 0.9 * weights.norm()


def test_majority_determines_the_sign_when_the_scores_are_reversed():
    chosen, rejected, raters = sample_true_scores()
    loss = RaterLoss(raters)
    loss(rejected, chosen, raters)
    assert loss.rationalities[0] > 0 > loss.rationalities[CONTRARY_RATER]


def test_reference_rater_overrides_the_majority():
    chosen, rejected, raters = sample_true_scores()
    loss = RaterLoss(raters, reference=CONTRARY_RATER)
    loss(chosen, rejected, raters)
    assert loss.rationalities[0] < 0 < loss.rationalities[CONTRARY_RATER]


DISTRIBUTED_SCRIPT = """
import datetime, json, sys, torch
from tests.agents.rewards.test_rater_loss import RaterLoss, sample_true_scores
rank = int(sys.argv[1])
timeout = datetime.timedelta(seconds=120)
torch.distributed.init_process_group("gloo", f"file://{sys.argv[2]}", timeout, 2, rank)
chosen, rejected, raters = sample_true_scores(20_000)
sampler = torch.utils.data.DistributedSampler(range(len(raters)))
loss = RaterLoss(raters)
for epoch in range(2):
    sampler.set_epoch(epoch)
    for batch in torch.tensor(list(sampler)).split(250):
        loss(chosen[batch] + 9 * epoch, rejected[batch], raters[batch])
print(json.dumps(list(loss.rationalities.values())))
torch.distributed.destroy_process_group()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback device")
def test_two_processes_pool_their_scores(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    commands = [[sys.executable, "-c", DISTRIBUTED_SCRIPT, rank, tmp_path / "rendezvous"] for rank in "01"]
    processes = [
        subprocess.Popen(command, cwd=PROJECT_DIRECTORY, stdout=subprocess.PIPE) for command in commands
    ]
    outputs = [process.communicate(timeout=200)[0] for process in processes]
    first, second = (json.loads(output.splitlines()[-1]) for output in outputs)
    assert first == second == pytest.approx(TRUE_RATIONALITIES.tolist(), rel=0.3, abs=0.25)


def test_batch_with_unequal_lengths_is_rejected():
    with pytest.raises(ValueError, match="one chosen score"):
        RaterLoss([0, 1])(torch.ones(3), torch.zeros(2), [0, 1])
