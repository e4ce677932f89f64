#include "debug/ir_text.h"

#include "bytecode/listing.h"
#include "debug/enum_name.h"

namespace dynascope {
namespace {

constexpr int kDeepestShown = 200;
// Expressions share parts, so one line could otherwise be exponentially long.
constexpr std::size_t kLongestLine = 1 << 14;

template <class Enum>
std::string word(std::uint8_t value) {
    return ' ' + std::string(enum_name(static_cast<Enum>(value)));
}

std::string labelled_number(std::string_view label, std::int64_t value) {
    return value == 0 ? "" : ' ' + std::string(label) + '=' + std::to_string(value);
}

std::string operand_name(const Graph& graph, const Node& node) { return ' ' + printable(graph.name(node)); }

std::string operands(const Graph& graph, const Node& node) {
    switch (node.op) {
        case Op::Constant: return ' ' + describe(*node.constant);
        case Op::Load:
        case Op::LoadCell:
        case Op::Store:
        case Op::Delete:
        case Op::BindException: return word<Scope>(node.flag) + operand_name(graph, node);
        case Op::Attribute:
        case Op::StoreAttribute:
        case Op::DeleteAttribute:
        case Op::Import:
        case Op::ImportFrom: return operand_name(graph, node);
        case Op::Unary: return word<UnaryOp>(node.flag);
        case Op::Binary:
        case Op::InPlace: return word<BinaryOp>(node.flag);
        case Op::Compare:
        case Op::ChainLink: return word<CompareOp>(node.flag);
        case Op::Convert: return word<Conversion>(node.flag);
        case Op::Accumulator:
        case Op::Element: return word<Op>(node.flag);
        case Op::Branch: return node.keep() == Keep::Neither ? "" : " keeps" + word<Keep>(node.flag);
        case Op::Arm:
        case Op::Negate: return "";
        case Op::And:
        case Op::Or:
        case Op::IfElse:
        case Op::Filter: return labelled_number("flag", node.flag);
        default:
            return labelled_number("arg", node.arg) + labelled_number("flag", node.flag) +
                   labelled_number("aux", node.aux);
    }
}

std::string reference(char prefix, std::int32_t id) { return id < 0 ? "none" : prefix + std::to_string(id); }

// A star marks an edge that passes a statement of its own, such as `pass` or `break`.
std::string edge_text(Edge edge) { return reference('n', edge.to) + (edge.marked() ? "*" : ""); }

void pad(std::string& line, std::size_t width) { line.resize(std::max(line.size() + 1, width), ' '); }

std::string node_line(const Graph& graph, NodeId id) {
    const Node& node = graph[id];
    std::string line = reference('n', id);
    pad(line, 6);
    line += std::string(enum_name(node.op)) + operands(graph, node);
    pad(line, 40);
    if (!node.exits()) line += "-> " + edge_text(node.next);
    if (node.forks()) line += " else " + edge_text(node.jump);
    if (node.op == Op::Arm || node.op == Op::Comprehension) line += " until " + edge_text(node.jump);
    pad(line, 62);
    line += "offset " + std::to_string(graph.offset(id));
    if (node.line != kNoLine) line += ", line " + std::to_string(node.line);
    line += ", depth " + std::to_string(node.depth);
    if (node.region != kNoRegion) line += ", in " + reference('r', node.region);
    if (node.predecessors > 1) line += ", " + std::to_string(node.predecessors) + " ways in";
    return line + '\n';
}

std::string operator_of(const Expr& expr) {
    switch (expr.kind) {
        case ExprKind::Name: return word<Scope>(expr.op);
        case ExprKind::Unary: return word<UnaryOp>(expr.op);
        case ExprKind::Binary: return word<BinaryOp>(expr.op);
        case ExprKind::Comparison: return word<CompareOp>(expr.op);
        case ExprKind::Parameter: return word<ParameterKind>(expr.op);
        case ExprKind::Field:
        case ExprKind::Converted: return expr.op == 0 ? "" : word<Conversion>(expr.op);
        default: return labelled_number("op", expr.op);
    }
}

void add_expression(std::string& line, const Expr* expr, int depth = 0) {
    if (line.size() > kLongestLine) return;
    if (expr == nullptr || depth > kDeepestShown) {
        line += expr == nullptr ? " _" : " ...";
        return;
    }
    if (expr->kind == ExprKind::Constant && expr->constant != nullptr) {
        line += ' ' + describe(*expr->constant);
        return;
    }
    line += " (" + std::string(enum_name(expr->kind)) + operator_of(*expr);
    if (!expr->text.empty()) line += ' ' + printable(expr->text);
    // Temporaries share a stem until the last pass names them.
    if (expr->kind == ExprKind::Name && static_cast<Scope>(expr->op) == Scope::Temporary)
        line += '#' + std::to_string(expr->node);
    for (const Expr* item : expr->items) add_expression(line, item, depth + 1);
    line += ')';
}

std::string statement_line(const Stmt& statement) {
    std::string line(enum_name(statement.kind));
    line += statement.kind == StmtKind::Augmented ? word<BinaryOp>(statement.op)
                                                  : labelled_number("op", statement.op);
    if (!statement.text.empty()) line += ' ' + printable(statement.text);
    for (const Exprs items : {statement.decorators, statement.type_parameters, statement.items}) {
        for (const Expr* item : items) add_expression(line, item);
    }
    if (line.size() > kLongestLine) line += " ...";
    if (statement.offset != kNoOffset) line += "  @" + std::to_string(statement.offset);
    return line + '\n';
}

void add_block(std::string& text, Block block, int depth) {
    const std::string indent(2 * static_cast<std::size_t>(depth), ' ');
    for (const Stmt* statement : block) {
        if (statement == nullptr || depth > kDeepestShown) {
            text += indent + (statement == nullptr ? "_\n" : "...\n");
            continue;
        }
        text += indent + statement_line(*statement);
        if (statement->kind == StmtKind::Function || statement->kind == StmtKind::Class) continue;
        add_block(text, statement->body, depth + 1);
        add_block(text, statement->clauses, depth + 1);
        for (const auto& [label, inner] :
             {std::pair("else\n", statement->orelse), std::pair("finally\n", statement->finally)}) {
            if (!inner.empty()) text += indent + label;
            add_block(text, inner, depth + 1);
        }
    }
}

}  // namespace

std::string ir_text(const Graph& graph) {
    std::string text = "entry " + reference('n', graph.entry) + '\n';
    for (RegionId id = 0; id < std::ssize(graph.regions); ++id) {
        const Region& region = graph.region(id);
        std::string line = reference('r', id);
        pad(line, 6);
        text += line + std::string(enum_name(region.kind)) + ", handler " + reference('n', region.handler) +
                ", parent " + reference('r', region.parent) + ", twin " + reference('r', region.twin) + '\n';
    }
    for (NodeId id = 0; id < graph.size(); ++id) {
        if (graph[id].predecessors > 0) text += node_line(graph, id);
    }
    for (std::size_t index = 0; index < graph.patterns.size(); ++index) {
        std::string line = "pattern " + std::to_string(index);
        add_expression(line, graph.patterns[index]);
        text += line + '\n';
    }
    return text;
}

std::string ir_text(Block body) {
    std::string text;
    add_block(text, body, 0);
    return text;
}

}  // namespace dynascope
