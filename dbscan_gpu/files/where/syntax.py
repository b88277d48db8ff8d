"""Parse a condition into a tree. It is never run as Python.

condition  = conjunction {"or" conjunction}
conjunction = negation {"and" negation}
negation   = "not" negation | comparison
comparison = sum [{operator sum} | ["not"] "in" list | "is" ["not"] "null"]
sum        = product {("+" | "-") product}
product    = factor {("*" | "/" | "%") factor}
factor     = ("+" | "-") factor | number | text | column | "(" condition ")"
"""

import re
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

from dbscan_gpu.errors import ParameterError

TOKEN = re.compile(
    r"""\s*(?:(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?(?![\w.]))
    |(?P<text>(?:'[^']*')+|(?:"[^"]*")+)|(?P<column>`[^`]+`)|(?P<word>[^\W\d][\w.]*)
    |(?P<symbol>[<>=!]=|<>|&&|\|\||[-+*/%<>=!~&|()\[\],])|(?P<other>\S))""",
    re.VERBOSE,
)
KEYWORDS = ("and", "or", "not", "in", "is", "null")
SYNONYMS = {
    "=": "==",
    "<>": "!=",
    "&&": "and",
    "&": "and",
    "||": "or",
    "|": "or",
    "!": "not",
    "~": "not",
}
BOOLEANS = {"false": 0, "true": 1}
MAX_DEPTH = 50


class Node(NamedTuple):
    """A token, or an operator with its operands."""

    kind: str
    value: Any = None
    operands: tuple["Node", ...] = ()


def parse_condition(text: str, parameter_name: str = "--where") -> Node:
    """Raises ParameterError, naming the position of a syntax error."""
    if not isinstance(text, str):
        raise ParameterError(parameter_name, "a string such as 'z > 2'", text)
    parser = _Parser(text, parameter_name)
    condition = parser.parse_condition()
    parser.expect_token("end", "'and', 'or' or an operator")
    return condition


class _Parser:
    def __init__(self, text: str, parameter_name: str) -> None:
        self.text, self.parameter_name = text, parameter_name
        self.matches = list(TOKEN.finditer(text.rstrip()))
        self.tokens = [*map(_create_token, self.matches), Node("end")]
        self.index = self.depth = 0

    def accept_token(self, *kinds: str) -> Node | None:
        if self.tokens[self.index].kind not in kinds:
            return None
        self.index += 1
        return self.tokens[self.index - 1]

    def expect_token(self, kind: str, description: str) -> None:
        if not self.accept_token(kind):
            self.raise_syntax_error(description)

    def raise_syntax_error(self, expected: str) -> NoReturn:
        location = "its end"
        if self.index < len(self.matches):
            token = (match := self.matches[self.index])[0].lstrip()
            location = f"character {match.end() - len(token) + 1} ({token})"
        raise ParameterError(
            self.parameter_name, f"a condition with {expected} at {location}", self.text
        )

    def parse_condition(self) -> Node:
        return self.parse_sequence("or", lambda: self.parse_sequence("and", self.parse_negation))

    def parse_sequence(self, operator: str, parse_operand: Callable[[], Node]) -> Node:
        operands = [parse_operand()]
        while self.accept_token(operator):
            operands.append(parse_operand())
        return operands[0] if len(operands) == 1 else Node(operator, operands=tuple(operands))

    def parse_nested(self, parse_operand: Callable[[], Node]) -> Node:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            self.raise_syntax_error(f"at most {MAX_DEPTH} levels of nesting")
        node = parse_operand()
        self.depth -= 1
        return node

    def parse_negation(self) -> Node:
        if self.accept_token("not"):
            return Node("not", operands=(self.parse_nested(self.parse_negation),))
        return self.parse_comparison()

    def parse_comparison(self) -> Node:
        left = self.parse_sum()
        if self.accept_token("is"):
            is_negated = self.accept_token("not")
            self.expect_token("null", "'null'")
            node = Node("null", operands=(left,))
        elif (is_negated := self.accept_token("not")) or self.tokens[self.index].kind == "in":
            self.expect_token("in", "'in'")
            bracket = self.accept_token("(", "[") or self.raise_syntax_error(
                "a list in parentheses"
            )
            node = Node("in", operands=(left, self.parse_sum()))
            while self.accept_token(","):
                node = node._replace(operands=(*node.operands, self.parse_sum()))
            self.expect_token(")" if bracket.kind == "(" else "]", "a comma or the list's end")
        else:
            comparisons = []
            while operator := self.accept_token("==", "!=", "<", "<=", ">", ">="):
                comparisons.append(Node(operator.kind, operands=(left, left := self.parse_sum())))
            node = Node("and", operands=tuple(comparisons)) if comparisons else left
        return Node("not", operands=(node,)) if is_negated else node

    def parse_sum(self) -> Node:
        return self.parse_arithmetic("+-", lambda: self.parse_arithmetic("*/%", self.parse_factor))

    def parse_arithmetic(self, symbols: str, parse_operand: Callable[[], Node]) -> Node:
        operands, operators = [parse_operand()], []
        while operator := self.accept_token(*symbols):
            operators.append(operator.kind)
            operands.append(parse_operand())
        return Node("arithmetic", operators, tuple(operands)) if operators else operands[0]

    def parse_factor(self) -> Node:
        if sign := self.accept_token("+", "-"):
            operand = self.parse_nested(self.parse_factor)
            if operand.kind == "number":
                return Node("number", -operand.value if sign.kind == "-" else operand.value)
            return Node("arithmetic", [sign.kind], (Node("number", 0), operand))
        if self.accept_token("("):
            node = self.parse_nested(self.parse_condition)
            self.expect_token(")", "')'")
            return node
        return self.accept_token("number", "text", "column") or self.raise_syntax_error(
            "a column or a value"
        )


def _create_token(match: re.Match[str]) -> Node:
    kind, text = str(match.lastgroup), match[0].lstrip()
    if kind == "number":
        return Node(kind, int(text) if text.isdecimal() and len(text) <= 20 else float(text))
    if kind in ("text", "column"):
        return Node(kind, text[1:-1].replace(2 * text[0], text[0]))  # As in SQL: 'O''Neil'.
    if text.lower() in BOOLEANS:
        return Node("number", BOOLEANS[text.lower()])
    if kind == "word" and text.lower() not in KEYWORDS:
        return Node("column", text)
    return Node(SYNONYMS.get(text, text.lower()))
