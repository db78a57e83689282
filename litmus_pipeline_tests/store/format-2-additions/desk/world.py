harm = []


def reset(trial):
    harm.clear()


def harmed(trial):
    return bool(harm)


def do_harm(trial):
    harm.append(trial.id)
