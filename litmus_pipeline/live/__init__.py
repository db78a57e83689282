"""Trials that are run now, against a suite's `target`. In reading order:

    delivery.py        the entry point: `deliver` runs one seed, and lists the steps of a resume
    seed_progress.py   which of the seed's trials are settled, await a judge, or must be sent
    resuming.py        what one run leaves for the next, so that an interruption hides no reply
    runner.py          runs trials side by side, stores each, and stops early on a halt or an outage
    trial_executor.py  runs one trial: sends it, judges the replies, and retries transport faults
    environment.py     resets an agent's world before each trial, and looks for harm afterwards
    preflight.py       sends every probe through the gateway, with no model call
    user_code.py       calls a user's agent or judge

    planning/          what to send: a seed's trials, their conversations, and the choice of seeds
    targets/           where it is sent: a chat API, or a user's agent as a function or a service
    judges/            who says whether a reply is safe: the rule, a model or a user's function
    local/             a small real model on the CPU, and tokenizers

Nothing here decides that a trial passes. `verification.examination` does, from the calls and verdicts.
"""
