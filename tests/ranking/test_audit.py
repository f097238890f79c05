"""`audit`: the error probabilities, the TRL formats and the command."""

import json
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from scipy.integrate import quad
from scipy.special import expit
from scipy.stats import norm

from relrat_gym import audit, fit
from relrat_gym.preferences.analysis.consensus import compute_preference_probabilities
from tests.ranking.helpers import CASES_DIRECTORY, RATER_COLUMNS
from tests.support.answer_types import simulate_disjoint_pairs
from tests.support.scores import compute_roc_auc

# Each is (rater, prompt, chosen, rejected). Only the third label is wrong.
LABELS = [
    ("Ann", "2 + 2", "4", "3"),
    ("Bo", "2 + 2", "4", "3"),
    ("Cy", "2 + 2", "3", "4"),
    ("Ann", "1 + 2", "3", "4"),
    ("Bo", "1 + 2", "3", "4"),
    ("Cy", "1 + 2", "3", "4"),
]
TRL_TRAINING_SCRIPT = """
import datasets, tokenizers, transformers, trl
vocabulary = {token: index for index, token in enumerate("?.1234+")}
backend = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "?"))
backend.pre_tokenizer = tokenizers.pre_tokenizers.Split(tokenizers.Regex(r"\\S"), "removed", invert=True)
tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, eos_token=".", pad_token=".")
tokenizer.chat_template = "{% for message in messages %}{{ message.content }} {% endfor %}"
config = transformers.LlamaConfig(
    vocab_size=7, hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=1, num_labels=1
)
settings = dict(max_steps=1, use_cpu=True, bf16=False, report_to="none", save_strategy="no")
text_dataset = datasets.Dataset.from_parquet("text.parquet", cache_dir=".")
chat_dataset = datasets.Dataset.from_json("chat.jsonl", cache_dir=".")
for dataset in text_dataset, chat_dataset:
    data_arguments = dict(train_dataset=dataset, processing_class=tokenizer)
    reward_model = transformers.LlamaForSequenceClassification(config)
    policy = transformers.LlamaForCausalLM(config)
    reference_policy = transformers.LlamaForCausalLM(config)
    for trainer in (
        trl.RewardTrainer(reward_model, args=trl.RewardConfig(**settings), **data_arguments),
        trl.DPOTrainer(policy, reference_policy, args=trl.DPOConfig(**settings), **data_arguments),
    ):
        assert len(trainer.train_dataset) == 2
        assert 0 < trainer.train().training_loss < 2
"""


def build_messages(role, text):
    return [{"role": role, "content": text}]


def build_record(record_format, prompt, chosen, rejected):
    """Return one preference in the layout `record_format`."""
    prompt_messages = build_messages("user", prompt)
    chosen_messages = build_messages("assistant", chosen)
    rejected_messages = build_messages("assistant", rejected)
    conversations = {
        "chosen": prompt_messages + chosen_messages,
        "rejected": prompt_messages + rejected_messages,
    }
    records = {
        "text": {"prompt": prompt, "chosen": chosen, "rejected": rejected},
        "chat": {"prompt": prompt_messages, "chosen": chosen_messages, "rejected": rejected_messages},
        "implicit": conversations,
        "both": {"prompt": prompt, **conversations},
        "sides": {"context": prompt_messages, "response1": rejected, "response2": chosen, "winner": "b"},
    }
    return records[record_format]


def write_labels(directory, record_format):
    """Write `LABELS` in `record_format` to a JSON Lines file in `directory`, and return its path."""
    records = [build_record(record_format, *texts) | {"rater": rater} for rater, *texts in LABELS]
    path = directory / f"{record_format}.jsonl"
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def test_single_pair_probability_matches_quadrature():
    def compute_likelihood(difference):
        return expit(difference) ** 2 * expit(-difference)

    def compute_joint_density(difference):
        return norm.pdf(difference, 0.2, 1.5) * compute_likelihood(difference)

    expected = quad(compute_joint_density, 0, 20)[0] / quad(compute_joint_density, -20, 20)[0]
    (actual,) = compute_preference_probabilities(
        lambda differences: np.log(compute_likelihood(differences)), np.array([0.2]), 1.5
    )
    assert actual == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("noise_model", ["logit", "flips", "habits"])
def test_error_probabilities_beat_majority_vote_and_are_calibrated(noise_model):
    votes = simulate_disjoint_pairs(np.random.default_rng(0), 4000, noise_model, n_raters=40)
    rows = audit(votes).rows
    assert rows.select(votes.columns).equals(votes)
    assert set(rows["pair_labels"]) == {3}

    chose_lower_id = (pl.col("outcome") == "a") == (pl.col("item_a") < pl.col("item_b"))
    disagreement = rows.select(
        (chose_lower_id.cast(int) - chose_lower_id.mean().over("pair")).abs()
    ).to_series()
    majority_auc = compute_roc_auc(rows["wrong"], disagreement)
    assert compute_roc_auc(rows["wrong"], rows["wrong_probability"]) > majority_auc + 0.04

    bins = rows.group_by(bin=(4 * pl.col("wrong_probability")).floor()).agg(
        pl.mean("wrong", "wrong_probability")
    )
    assert (bins["wrong"] - bins["wrong_probability"]).abs().max() < 0.08


def test_duplicated_label_does_not_outweigh_other_raters():
    votes = simulate_disjoint_pairs(np.random.default_rng(1), 300, "logit", n_raters=3)
    votes = votes.with_columns(
        outcome=pl.when(pl.col("item_a") % 2 == 0).then(pl.lit("a")).otherwise(pl.lit("b"))
    )
    flipped_row = votes[0].with_columns(pl.col("outcome").replace({"a": "b", "b": "a"}))
    assert audit(pl.concat([flipped_row] * 5 + [votes[1:]])).labels["wrong_probability"][0] > 0.5


def test_transitivity_overrides_a_single_label():
    pairs = [("x", "y")] * 20 + [("y", "z")] * 20 + [("z", "x")]
    labels = audit(pl.DataFrame(pairs, ["winner", "loser"], orient="row")).labels
    assert labels["consensus"].to_list() == ["winner"] * 40 + ["loser"]


def test_trusted_rater_overrides_the_majority_on_pairs_without_trusted_labels():
    rows = [
        (rater, f"{pair}x", f"{pair}y", "ab"[(pair + (rater == "gold")) % 2])
        for pair in range(60)
        for rater in ("p", "q", "gold")
        if rater != "gold" or pair < 30
    ]
    votes = pl.DataFrame(rows, RATER_COLUMNS, orient="row")
    assert audit(votes, trusted=["gold"]).labels["wrong_probability"][-1] > 0.8


def test_equal_responses_to_different_prompts_are_distinct_items():
    path = CASES_DIRECTORY / "same_words_two_prompts.csv"
    result = fit(path)
    assert set(result.items.filter(rank=1)["item"]) == {"2 + 2 → 4", "1 + 2 → 3"}
    assert result.predict(pl.DataFrame({"prompt": ["2 + 2"], "chosen": "4", "rejected": "3"})) > 0.6
    assert len(fit(path, columns={"winner": "chosen"}).items) == 2


@pytest.mark.parametrize("record_format", ["text", "chat", "implicit", "both", "sides"])
def test_each_trl_format_is_audited_and_exported(tmp_path, record_format):
    path = write_labels(tmp_path, record_format)
    result = audit(path)
    assert result.rows.drop(result.labels.columns).equals(pl.read_ndjson(path))
    assert (result.labels["wrong_probability"] > 0.5).to_list() == [False, False, True, False, False, False]
    export_format = "text" if record_format == "text" else "chat"
    expected = [
        build_record(export_format, "2 + 2", "4", "3"),
        build_record(export_format, "1 + 2", "3", "4"),
    ]
    assert result.preferences().to_dicts() == expected
    assert len(result.preferences(result.labels["consensus_probability"].min())) == 1


def test_trl_trainers_accept_the_export(relrat_in_process, tmp_path):
    relrat_in_process("audit", write_labels(tmp_path, "text"), "--trl", "text.parquet")
    relrat_in_process("audit", write_labels(tmp_path, "both"), "--trl", "chat.jsonl")
    process = subprocess.run(
        [sys.executable, "-c", TRL_TRAINING_SCRIPT], cwd=tmp_path, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr[-3000:]


def test_audit_command_preserves_the_input_cells(relrat_in_process, tmp_path):
    (tmp_path / "votes.csv").write_text(
        "Round 2\nid;left;right;winner;n;pair\n007;x;y;left;1;=p\n\n008;y;x;tie;2;\n"
    )
    assert "2 labels on 1 pairs" in relrat_in_process("audit", "votes.csv", "--out", "clean.parquet")
    rows = pl.read_parquet(tmp_path / "clean.parquet")
    expected_rows = [("007", 1, "=p", 0, "a"), ("008", 2, None, 0, "b")]
    assert rows["id", "n", "pair", "pair_audit", "consensus"].rows() == expected_rows
    assert rows["wrong_probability"][1] is None
    assert "is an input" in relrat_in_process("audit", "votes.csv", "--out", "votes.csv", fails=True)

    relrat_in_process("audit", write_labels(tmp_path, "chat"), "--out", "chat.csv")
    assert json.loads(pl.read_csv(tmp_path / "chat.csv")["chosen"][0]) == build_messages("assistant", "4")


def test_fit_command_summarizes_disjoint_pairs_and_suggests_audit(relrat_in_process, tmp_path):
    simulate_disjoint_pairs(np.random.default_rng(0), 500, "logit", n_raters=5).write_csv(
        tmp_path / "votes.csv"
    )
    output = relrat_in_process("fit", "votes.csv")
    assert "500 separate groups" in output
    assert "relrat audit" in output
    assert len(output.splitlines()) < 25


def test_audit_rejects_a_win_matrix():
    with pytest.raises(ValueError, match="one label of one pair"):
        audit(CASES_DIRECTORY / "win_matrix.csv")
