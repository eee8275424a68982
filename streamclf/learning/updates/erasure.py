"""Keeps the values that a filter erases, as in `email != 'a@b.org'`, out of the stored model."""

from dataclasses import replace
from decimal import Decimal

import pyarrow as pa

from streamclf.expressions.conditions import Comparison, Junction, Membership, Negation
from streamclf.expressions.expression import Expression, parse, parse_value
from streamclf.expressions.operations import text_digest
from streamclf.expressions.terms import Call, Term
from streamclf.features.values import is_string, value_type
from streamclf.sources.contract import Catalog


def without_excluded_values(where: Expression, catalog: Catalog) -> Expression:
    """The same filter, with each text or integer that it excludes replaced by its `digest`."""
    types = {name: catalog.columns[name].type for name in where.columns}

    def hidden(term: Term, is_negated: bool) -> Term:
        if isinstance(term, Junction):
            return replace(term, conditions=tuple(hidden(c, is_negated) for c in term.conditions))  # type: ignore[misc]
        if isinstance(term, Negation):
            return replace(term, part=hidden(term.part, not is_negated))  # type: ignore[arg-type]
        if isinstance(term, Comparison) and term.op == ("==" if is_negated else "!="):
            literals = (term.literal,)
        elif isinstance(term, Membership) and is_negated:
            literals = term.literals  # type: ignore[assignment]
        else:
            return term
        kind = value_type(parse_value(str(term.operand)).check(types))
        if is_string(kind) and all(isinstance(each, str) for each in literals):
            texts = list(map(str, literals))
        elif pa.types.is_integer(kind) and all(map(_is_whole, literals)):
            texts = [str(int(each)) for each in literals]
        else:
            return term
        if isinstance(term.operand, Call) and term.operand.function == "digest":
            return term
        operand, digests = Call("digest", (term.operand,)), tuple(map(text_digest, texts))
        if isinstance(term, Membership):
            return Membership(operand, digests)
        return Comparison(operand, term.op, digests[0])

    return parse(str(hidden(where.root, False)))


def _is_whole(literal: object) -> bool:
    return isinstance(literal, Decimal) and literal == literal.to_integral_value()
