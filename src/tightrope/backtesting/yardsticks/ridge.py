"""Predictions of every outcome by ridge regression, each from a fit that has not seen its row."""

import numpy as np

from tightrope.jit.state import Flags, Floats

FOLDS = 5
STRENGTH = 10.0
MOST_CATEGORIES = 500
"""The commonest categories, over all columns, get a weight each. The rest count as average."""


def design(numbers: Floats, categories: Floats) -> Floats:
    """(N, D): a constant, the standardised numbers, a mark for their empty cells, and the categories."""
    marks = np.isnan(numbers)
    columns = np.hstack([standardised(numbers), marks, _one_hot(categories)])
    return np.hstack([np.ones((len(columns), 1)), columns[:, np.ptp(columns, axis=0) > 0]])


def standardised(numbers: Floats) -> Floats:
    """Each column with mean 0 and deviation 1. Empty cells take the mean."""
    filled = ~np.isnan(numbers)
    counts = np.maximum(filled.sum(axis=0), 1)
    # Counting from one of the values leaves a constant column at exactly 0.
    shifted = np.where(filled, numbers - np.fmax.reduce(numbers, axis=0), 0.0)
    centred = (shifted - shifted.sum(axis=0) / counts) * filled
    deviations = np.sqrt((centred**2).sum(axis=0) / counts)
    scaled: Floats = centred / np.where(deviations > 0, deviations, 1.0)
    return scaled


def _one_hot(categories: Floats) -> Flags:
    codes = np.nan_to_num(categories, nan=-1.0)
    found = []
    for column, cells in enumerate(codes.T):
        values, counts = np.unique(cells, return_counts=True)
        # A category seen once is never in both a fit and its test.
        found += [
            (count, column, value)
            for value, count in zip(values[counts > 1], counts[counts > 1], strict=True)
        ]
    commonest = sorted(found, reverse=True)[:MOST_CATEGORIES]
    marks: Flags = codes[:, [column for _, column, _ in commonest]] == [value for _, _, value in commonest]
    return marks


def out_of_fold(context: Floats, features: Floats, outcomes: Floats, offered: Flags) -> Floats:
    """Predict (N, A, T) outcomes, learning from those that the (N, A) rows offer.

    Each action has its own weights on the (N, D) context; all share those on the (N, A, P) features.
    Regressing the features on the context too, and then residual on residual, gives the joint fit.
    """
    rows, actions, targets = outcomes.shape
    seen = offered[:, :, None]
    means = (outcomes * seen).sum(axis=0) / np.maximum(seen.sum(axis=0), 1)
    columns = np.concatenate([outcomes - means, features], axis=2) * seen
    order = np.random.default_rng(0).permutation(rows)
    folds = [order[fold::FOLDS] for fold in range(FOLDS)]
    strengths = np.diag(np.r_[1e-9, np.full(context.shape[1] - 1, STRENGTH)])

    alike: dict[bytes, list[int]] = {}
    for action in range(actions):
        alike.setdefault(offered[:, action].tobytes(), []).append(action)
    fitted = np.empty_like(columns)
    explained = np.zeros((FOLDS, features.shape[2], columns.shape[2]))
    for group in map(np.array, alike.values()):
        grams, moments = [], []
        for fold in folds:
            known = fold[offered[fold, group[0]]]
            inputs = context[known]
            grams.append(inputs.T @ inputs)
            moments.append(np.tensordot(inputs.T, columns[np.ix_(known, group)], axes=1))
        for held_out, fold in enumerate(folds):
            moment = sum(moments[:held_out] + moments[held_out + 1 :], np.zeros_like(moments[0]))
            gram = sum(grams[:held_out] + grams[held_out + 1 :], strengths)
            weights = np.linalg.solve(gram, moment.reshape(len(gram), -1)).reshape(moment.shape)
            fitted[np.ix_(fold, group)] = np.tensordot(context[fold], weights, axes=1)
            explained[held_out] += np.tensordot(moment[:, :, targets:], weights, axes=([0, 1], [0, 1]))

    predictions: Floats = means + fitted[:, :, :targets]
    if features.shape[2]:
        products = [
            np.tensordot(columns[fold, :, targets:], columns[fold], ([0, 1], [0, 1])) for fold in folds
        ]
        for fold, product, part in zip(folds, products, explained, strict=True):
            left = sum(products) - product - part
            shared = np.linalg.solve(left[:, targets:] + STRENGTH * np.eye(len(left)), left[:, :targets])
            predictions[fold] += (features[fold] - fitted[fold, :, targets:]) @ shared
    return predictions
