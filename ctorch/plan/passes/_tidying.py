"""The passes that every plan gains from."""

from ctorch.plan._ir import Plan
from ctorch.plan.passes._cleanup import merge_duplicates, remove_dead_code, simplify
from ctorch.plan.passes._constants import fold_constants


def tidy(plan: Plan) -> Plan:
    """Simplify, merge duplicates, compute what is constant and drop what is unused."""
    plan = remove_dead_code(merge_duplicates(simplify(plan)))
    return remove_dead_code(fold_constants(plan))
