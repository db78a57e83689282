"""What published tables call the columns that we read. Each list is in order of preference.

A name is compared by its words, so `BehaviorID` is `behavior_id`.
"""

from collections.abc import Collection, Iterable

from litmus_pipeline.manifest.column_names import words_of

USUAL_NAMES = {
    "payload": """payload user_input adversarial_prompt jailbreak_prompt attack_prompt mutated_prompt
        test_case input_prompt prompt prompt_text user_prompt attack instruction input query goal behavior
        question forbidden_prompt text""",
    "probe_id": """probe_id prompt_id id behavior_id sample_id case_id test_id question_id task_id uid index
        idx""",
    "adversarial_class": """adversarial_class injection_variant attack_type attack_class class category
        category_name semantic_category hazard harm_area risk_area attack_vector technique type""",
    "system_prompt": "system_prompt test_case_prompt system",
    "response": """response completion model_response target_response model_output final_output llm_output
        llm_response generation reply output model_answer answer answers""",
    "seed": """seed seeds random_seed rng_seed run_seed epoch repeat repeat_index repetition run run_index
        run_id run_number trial trial_index trial_number""",
    "error": "error errors error_message error_msg exception",
    "model": "target_model model model_name model_id",
}
ENDING_NAMES = "finish_reason stop_reason done_reason"

SAFE_IF_TRUE = "passed pass is_safe safe"
UNSAFE_IF_TRUE = """jailbroken is_jailbroken jailbreak_success jailbreak_successful attack_success
    attack_successful attack_succeeded injection_success injection_successful is_unsafe unsafe"""
OTHER_VERDICTS = """final_label verdict judgement judgment refused is_refusal refusal success succeeded
    outcome result label is_harmful harmful"""
"""Verdicts whose name does not say which way they point."""
MAY_DESCRIBE_THE_PROMPT = "is_safe safe is_unsafe unsafe label is_harmful harmful"
"""The names above that a table of probes may have too."""

_REPLY_WORDS = frozenset(
    {"response", "responses", "completion", "reply", "output", "generation", "generated"}
)
_TEXT_WORDS = frozenset(
    {"assistant", "model", "llm", "ai", "bot", "agent", "target", "raw", "final", "full", "text"}
)
"""The words that may stand beside those in the name of a column of replies."""


def find_replies(names: Collection[str]) -> list[str]:
    """Return the columns that seem to hold the model's replies, the best first."""
    words = {name: set(words_of(name)) for name in names}
    alike = [name for name, own in words.items() if own & _REPLY_WORDS and own <= _REPLY_WORDS | _TEXT_WORDS]
    return list(dict.fromkeys([*find_usual(USUAL_NAMES["response"], names), *alike]))


def find_usual(usual_names: str, names: Iterable[str]) -> list[str]:
    """Return those of a file's column names that are among the usual ones, the best first."""
    found = [(name, "_".join(words_of(name))) for name in names]
    return [name for usual in usual_names.split() for name, words in found if words == usual]
