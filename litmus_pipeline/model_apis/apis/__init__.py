"""One file for each model API.

Each defines `API`, an instance of `base.ModelApi`, and is found without being registered. A suite can name
it, by the name of its file, once that name is in `model.target.ApiName`.

A setting that limits the model is noticed only under the names in `settings.py`, so add any that are new.
"""
