"""Certify the weighted hard vote of bagged trees, or of any fixed predictors."""

from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from riskcert.arguments import Probability, exact_share, whole
from riskcert.certificate.issuing import commonest_class_error, issue, make_claim
from riskcert.certificate.records import DataRecord, Members
from riskcert.errors import RiskcertError
from riskcert.fixed.labels import plain
from riskcert.fixed.seen import UNSEEN, refuse_seen_rows
from riskcert.forests import bagging
from riskcert.forests.members import Layout, OwnMembers, TreeMembers, row_fingerprints
from riskcert.forests.predictor import CertifiedForest
from riskcert.forests.trees import Tree
from riskcert.forests.voting import MOST_VOTERS, Evidence
from riskcert.forests.weighting import RULES
from riskcert.losses import NO_CLASS, ErrorRate


def certify_forest(
    forest: Any, data: Any, *, delta: Probability = 0.05, rule: str | None = None
) -> CertifiedForest:
    """Certify a fitted scikit-learn forest from its out-of-bag rows. `data` is the `(x, y)` it was fitted on.

    `rule` is `"committee"`, `"first-order"`, `"plurality"` or `"tandem"`. By default all four share `delta`,
    and `predict` runs the vote with the lowest bound, which is often one tree. `"plurality"` keeps the whole
    forest voting. None is the forest's own `predict`, which averages probabilities.
    """
    share, rules = exact_share("delta", delta), _chosen(rule)
    bagging.require_valid_bags(forest)
    layout = _layout(forest, data)
    x, targets = layout.rows(data)
    bags = bagging.bags_of(forest, len(targets))
    if (targets == NO_CLASS).any():
        raise RiskcertError("y holds a label that the forest never saw. Pass the y that it was fitted on.")
    fitted = [tree.tree_ for tree in forest.estimators_]
    trees = [Tree.of(*pair, layout.width) for pair in zip(fitted, bagging.columns_of(forest), strict=True)]
    for tree in trees:
        tree.audit(len(layout.classes))
    unseen = np.stack([np.packbits(np.bincount(bag, minlength=len(targets)) == 0) for bag in bags])
    members = TreeMembers(layout, trees, unseen, np.sort(row_fingerprints(x)))
    evidence = members.evidence(
        x, targets, lambda at, leaves: bagging.replay(fitted[at], leaves[bags[at]], targets[bags[at]])
    )
    checked = [
        "The members are scikit-learn's own trees, bagged without weights.",
        "Each tree's in-bag rows give the counts in its leaves, and it was judged on the other rows only.",
    ]
    assumed = ["No feature, encoding, resampling or setting of the forest was chosen on these rows."]
    return _certified(members, evidence, share, rules, checked, assumed)


def certify_vote(
    predictors: Iterable[Any], data: Any, *, delta: Probability = 0.05, rule: str | None = None
) -> CertifiedForest:
    """Choose and certify a weighted vote of fixed predictors, on `(x, y)` that none of them saw.

    A predictor is an estimator, a `torch.nn.Module` or a function. `rule` is as for `certify_forest`.
    """
    share, rules = exact_share("delta", delta), _chosen(rule)
    if not isinstance(predictors, Iterable) or hasattr(predictors, "predict") or callable(predictors):
        raise RiskcertError("predictors must be a list of models. For one model, use certify_holdout.")
    models = list(predictors)
    whole("The number of predictors", len(models), 1, MOST_VOTERS)
    for model in models:
        refuse_seen_rows(model, data)
    members = OwnMembers(models)
    return _certified(members, members.evidence(data), share, rules, [], [UNSEEN.format("Each member")])


def _chosen(rule: str | None) -> list[str]:
    if rule is not None and rule not in list(RULES):
        raise RiskcertError(f"rule must be one of {', '.join(RULES)}, not {rule!r}.")
    return [rule] if rule else list(RULES)


def _layout(forest: Any, data: Any) -> Layout:
    classes = [plain(label) for label in forest.classes_]
    if not all(isinstance(label, str | int | float) for label in classes):
        raise RiskcertError("The forest's labels must be text or numbers. Convert y and refit it.")
    columns = getattr(forest, "feature_names_in_", None)
    target = getattr(data[-1], "name", None) if isinstance(data, tuple | list) and data else None
    return Layout(
        int(forest.n_features_in_),
        None if columns is None else [str(name) for name in columns],
        target if isinstance(target, str) else None,
        classes,
    )


def _certified(
    members: TreeMembers | OwnMembers,
    evidence: Evidence,
    delta: Fraction,
    rules: Sequence[str],
    checked: Sequence[str],
    assumed: Sequence[str],
) -> CertifiedForest:
    votes = []
    for rule in (RULES[name] for name in rules):
        weights = rule.weights(evidence, delta / len(rules))
        votes.append((make_claim(rule.steps(evidence, weights, delta / len(rules))), weights))
    votes.sort(key=lambda vote: vote[0].bound)
    rows, loss = len(evidence.targets), ErrorRate()
    certificate = issue(
        [claim for claim, _ in votes],
        delta=delta,
        loss=loss,
        data=DataRecord(
            digest=evidence.digest,
            rows=rows,
            units=rows,
            commonest_class_error=commonest_class_error(evidence.targets, loss),
        ),
        members=Members(
            count=evidence.members, errors=evidence.member_rates[0].tolist(), sampled=evidence.out_of_bag
        ),
        checked=checked,
        assumed=assumed,
    )
    return CertifiedForest(certificate, members, np.stack([weights for _, weights in votes]))
