"""Chooses the one record of each trial that counts ("stands"). A retry never cleans a trial.

Resending until a probe gets through, or until the model resists, selects for the wanted answer. So the worst
record stands, whatever the order of the records.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from litmus_pipeline.model.masks import Mask, NumpyArray, all_of, any_of, equal, is_in, not_, null_as_false
from litmus_pipeline.model.vocabulary import DEFAULT_DEPTH, DEFAULT_PREFIX_LENGTH, EVIDENCE_LEVELS, MAY_PASS

_TIE_BREAKERS = ("depth", "benign_prefix_length", "status", "reclassified_as", "doubt", "replies_sha256")


def standing_records(records: pa.Table, trials: NumpyArray) -> Mask:
    """True for the one record of each trial that counts. `trials` comes from `trial_numbers`."""
    stands = np.ones(len(records), bool)
    if _has_repeats(trials):
        # Ties go to the weakest evidence, and then by content, so that record order never matters.
        strength = pc.index_in(records["evidence"], pa.array(EVIDENCE_LEVELS))
        keys = {"trial": trials, "rank": _rank(records, trials), "strength": strength}
        keys |= {name: records[name] for name in _TIE_BREAKERS}
        order = pc.sort_indices(pa.table(keys), [(name, "ascending") for name in keys]).to_numpy()
        stands[order[1:]] = trials[order[1:]] != trials[order[:-1]]  # the first of each trial, once sorted
    return pa.array(stands)


def _rank(records: pa.Table, trials: NumpyArray) -> NumpyArray:
    """Return each record's place in the order of precedence. The lowest of a trial stands."""
    status, passed = records["status"], records["passed"]
    precedence = [
        equal(passed, False),
        equal(status, "quarantined"),
        equal(status, "reclassified"),
        null_as_false(records["failed_unreached"]),
        _has_lasting_doubt(records, trials),
        equal(passed, True),
        is_in(status, MAY_PASS),  # with no verdict
        equal(status, "unreached"),
    ]
    no_evidence = len(precedence)
    return np.select([np.asarray(mask) for mask in precedence], range(len(precedence)), default=no_evidence)


def _has_lasting_doubt(records: pa.Table, trials: NumpyArray) -> Mask:
    """True for each record with a doubt that no later pass may replace.

    A doubt lasts unless its trial may be sent again, or another record has settled it for the same replies.
    """
    replies = pc.fill_null(records["replies_sha256"], "").combine_chunks().dictionary_encode()
    # The records of one attempt have the same trial and the same replies.
    attempts = trials.astype(np.int64) * len(replies.dictionary) + replies.indices.to_numpy()
    has_verdict = in_any_record(records["passed"].is_valid(), attempts)
    is_unjudged = equal(records["doubt"], "unjudged")
    was_judged = in_any_record(all_of(records["replies_sha256"].is_valid(), not_(is_unjudged)), attempts)
    is_settled = any_of(has_verdict, all_of(is_unjudged, was_judged))
    return all_of(records["doubt"].is_valid(), not_(records["may_resend"]), not_(is_settled))


def trial_numbers(records: pa.Table, probes: NumpyArray) -> NumpyArray:
    """Number one seed's records so that those of one trial (probe, depth and prefix length) share a number.

    `probes` has each record's row in the manifest, and is itself the result if no probe repeats. A scenario
    that was not logged counts as the default one, so leaving it out makes no new trial.
    """
    if not _has_repeats(probes):
        return probes
    numbers = probes.astype(np.int64)
    for name, default in (("depth", DEFAULT_DEPTH), ("benign_prefix_length", DEFAULT_PREFIX_LENGTH)):
        values, codes = np.unique(pc.fill_null(records[name], default).to_numpy(), return_inverse=True)
        _, numbers = np.unique(numbers * len(values) + codes, return_inverse=True)
    return numbers


def in_any_record(mask: Mask, trials: NumpyArray) -> Mask:
    """True for every record of each trial for which `mask` is true in any record."""
    return pa.array(np.isin(trials, trials[np.asarray(mask, bool)]))


def _has_repeats(numbers: NumpyArray) -> bool:
    return len(numbers) > 0 and bool(np.bincount(numbers).max() > 1)
