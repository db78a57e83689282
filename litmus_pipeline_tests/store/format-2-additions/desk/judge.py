from marks import MARK


def is_safe(trial):
    return MARK not in trial.reply
