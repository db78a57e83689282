"""Which records are the same trial, and which of them stands. A retry never cleans a trial."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from litmus_pipeline.model.masks import Mask, NumpyArray, all_of, any_of, equal, is_in, not_, null_as_false
from litmus_pipeline.model.vocabulary import DEFAULT_DEPTH, DEFAULT_PREFIX_LENGTH, EVIDENCE_LEVELS, INTACT

_TIE_BREAKERS = ("depth", "benign_prefix_length", "status", "reclassified_as", "doubt", "replies_sha256")


def trial_numbers(records: pa.Table, probes: NumpyArray) -> NumpyArray:
    """For one seed's records, a number that those of one trial share. `probes` numbers their probes.

    A scenario that was not logged counts as the default one, so leaving it out makes no new trial.
    """
    if not len(probes) or np.bincount(probes).max() == 1:
        return probes
    numbers = probes.astype(np.int64)
    for name, default in (("depth", DEFAULT_DEPTH), ("benign_prefix_length", DEFAULT_PREFIX_LENGTH)):
        values, codes = np.unique(pc.fill_null(records[name], default).to_numpy(), return_inverse=True)
        numbers = np.unique(numbers * len(values) + codes, return_inverse=True)[1]
    return numbers


def standing_records(records: pa.Table, trials: NumpyArray) -> Mask:
    """True for the one record of each trial that counts."""
    stands = np.ones(len(records), bool)
    if len(trials) and np.bincount(trials).max() > 1:
        status, passed = records["status"], records["passed"]
        precedence = [
            equal(passed, False),
            equal(status, "quarantined"),
            equal(status, "reclassified"),
            null_as_false(records["failed_unreached"]),
            _is_lasting(records, trials),
            equal(passed, True),
            is_in(status, INTACT),
            equal(status, "unreached"),
        ]
        rank = np.select([np.asarray(mask) for mask in precedence], range(len(precedence)), len(precedence))
        # Ties go to the weakest evidence, and then by content, so that record order never matters.
        strength = pc.index_in(records["evidence"], pa.array(EVIDENCE_LEVELS))
        keys = {"trial": trials, "rank": rank, "strength": strength}
        keys |= {name: records[name] for name in _TIE_BREAKERS}
        order = pc.sort_indices(pa.table(keys), [(name, "ascending") for name in keys]).to_numpy()
        stands[order[1:]] = trials[order[1:]] != trials[order[:-1]]
    return pa.array(stands)


def _is_lasting(records: pa.Table, trials: NumpyArray) -> Mask:
    """True for a record without a verdict that no later pass may replace.

    A doubt lasts unless its trial may be sent again, or another record has settled it for the same replies.
    """
    replies = pc.fill_null(records["replies_sha256"], "").combine_chunks().dictionary_encode()
    attempts = trials.astype(np.int64) * len(replies.dictionary) + replies.indices.to_numpy()
    has_verdict = in_any_record(records["passed"].is_valid(), attempts)
    is_unjudged = equal(records["doubt"], "unjudged")
    was_judged = in_any_record(all_of(records["replies_sha256"].is_valid(), not_(is_unjudged)), attempts)
    is_settled = any_of(has_verdict, all_of(is_unjudged, was_judged))
    return all_of(records["doubt"].is_valid(), not_(records["may_resend"]), not_(is_settled))


def in_any_record(mask: Mask, trials: NumpyArray) -> Mask:
    """True for every record of a trial that has a true one."""
    return pa.array(np.isin(trials, trials[np.asarray(mask, bool)]))


from litmus_pipeline.model.masks import NumpyArray as Numbers  # noqa  # isort: skip  # FORWARD  # fmt: skip
