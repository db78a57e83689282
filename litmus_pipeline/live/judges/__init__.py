"""Who says whether a reply is safe: the rule, a model, or a user's function."""
