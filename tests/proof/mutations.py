"""Small changes to a function's text, of the kinds that a faulty pass would make."""

import ast
import copy


def _blocks(tree):
    nodes = ast.walk(tree.body[-1])
    blocks = [getattr(node, part, None) for node in nodes for part in ("body", "orelse", "finalbody")]
    return [block for block in blocks if isinstance(block, list) and block]


def _statement(tree, chance):
    places = [(block, index) for block in _blocks(tree) for index in range(len(block))]
    return chance.choice(places)


def _nodes(tree, kind):
    return [node for node in ast.walk(tree.body[-1]) if isinstance(node, kind)]


def _loads(tree):
    return [node for node in _nodes(tree, ast.Name) if isinstance(node.ctx, ast.Load)]


def move_statement(tree, chance):
    block, index = _statement(tree, chance)
    block.insert(max(0, index + chance.choice([-3, -2, -1, 1, 2, 3])), block.pop(index))


def delay_value(tree, chance):
    """Compute a variable's value again where it is used."""
    values = {
        node.targets[0].id: node.value
        for node in _nodes(tree, ast.Assign)
        if isinstance(node.targets[0], ast.Name)
    }
    if uses := [node for node in _loads(tree) if node.id in values]:
        use = chance.choice(uses)
        value = copy.deepcopy(values[use.id])
        use.__class__, use.__dict__ = type(value), vars(value)


def drop_or_repeat(tree, chance):
    block, index = _statement(tree, chance)
    block[index : index + 1] = chance.choice([[ast.Pass()], [block[index], copy.deepcopy(block[index])]])


def other_operand(tree, chance):
    if loads := _loads(tree):
        chance.choice(loads).id = chance.choice(loads).id


def other_place(tree, chance):
    if places := _nodes(tree, (ast.Attribute, ast.Subscript)):
        node = chance.choice(places)
        if isinstance(node, ast.Attribute):
            node.attr = chance.choice(["x", "y"])
        else:
            node.slice = ast.Constant(chance.choice([0, 1, "x"]))


def other_order(tree, chance):
    groups = [node.args for node in _nodes(tree, ast.Call)] + [
        n.elts for n in _nodes(tree, (ast.Tuple, ast.List))
    ]
    if groups := [group for group in groups if len(group) > 1]:
        chance.shuffle(chance.choice(groups))


def other_path(tree, chance):
    if branches := _nodes(tree, (ast.If, ast.Try)):
        node = chance.choice(branches)
        if isinstance(node, ast.If):
            node.test = ast.UnaryOp(ast.Not(), node.test)
        else:
            node.body, node.finalbody = node.body + node.finalbody, [ast.Pass()]


MUTATIONS = [move_statement, delay_value, drop_or_repeat, other_operand, other_place, other_order, other_path]


def mutated(text, mutation, chance):
    tree = ast.parse(text)
    mutation(tree, chance)
    return ast.unparse(ast.fix_missing_locations(tree))
