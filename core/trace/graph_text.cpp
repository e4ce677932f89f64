#include "trace/graph_text.h"

#include <array>
#include <unordered_map>
#include <utility>

#include "trace/scanning.h"

namespace dynascope::trace {
namespace {

// FX prints these functions of the module `operator` as the symbols.
struct Operator {
    std::string_view symbol;
    std::string_view name;
};
constexpr std::array<Operator, 19> kBinary = {{
    {"+", "add"}, {"-", "sub"},  {"*", "mul"},     {"//", "floordiv"}, {"/", "truediv"},
    {"%", "mod"}, {"**", "pow"}, {"<<", "lshift"}, {">>", "rshift"},   {"&", "and_"},
    {"|", "or_"}, {"^", "xor"},  {"@", "matmul"},  {"==", "eq"},       {"!=", "ne"},
    {"<", "lt"},  {">", "gt"},   {"<=", "le"},     {">=", "ge"},
}};
constexpr std::array<Operator, 3> kUnary = {{{"-", "neg"}, {"+", "pos"}, {"~", "invert"}}};

std::string_view binary_name(std::string_view symbol) {
    const auto found = std::ranges::find(kBinary, symbol, &Operator::symbol);
    return found == kBinary.end() ? "" : found->name;
}

std::optional<SourceComment> parse_source_comment(std::string_view text) {
    const std::size_t start = text.find(" File: ");
    if (start == kNowhere) return std::nullopt;
    text.remove_prefix(start + std::string_view(" File: ").size());
    const std::string_view place = take_until(text, ", code:");
    const std::size_t in = place.rfind(" in ");
    const std::size_t colon = place.rfind(':', in);
    if (in == kNowhere || colon == kNowhere) return std::nullopt;
    return SourceComment{place.substr(0, colon), number_in(place.substr(colon + 1)), place.substr(in + 4),
                         trimmed(text)};
}

// Removes `: annotation` and what follows it up to the value, if there is one.
std::string_view take_annotation(std::string_view& text) {
    text = trimmed(text);
    std::string_view annotation;
    if (skip(text, ":")) {
        annotation = trimmed(take_outermost(text, " = "));
    } else {
        skip(text, "= ");
    }
    return annotation.size() >= 2 && annotation[0] == '"' ? annotation.substr(1, annotation.size() - 2) : "";
}

class GraphParser {
  public:
    explicit GraphParser(std::string_view text) : rest_(text) {}

    PrintedGraph parse() && {
        while (!rest_.empty()) {
            const std::string_view whole = next_line();
            std::string_view line = trimmed(whole);
            if (line.starts_with('#')) {
                read_comment(line);
            } else if (skip(line, "class ")) {
                subgraph_ = whole.starts_with(' ') ? take_until(line, "(") : "";
            } else if (skip(line, "def forward(")) {
                read_parameters(line);
            } else if (skip(line, "return ")) {
                read_return(line);
            } else {
                read_statement(trimmed(before_comment(line)));
            }
        }
        return std::move(graph_);
    }

  private:
    std::string_view next_line() {
        ++line_;
        return take_until(rest_, "\n");
    }

    PrintedNode& add(std::string_view name, std::string_view op, std::string_view annotation) {
        by_name_[name] = graph_.nodes.size();
        const bool has_source = op != "placeholder" && op != "output";
        return graph_.nodes.emplace_back(PrintedNode{.name = name,
                                                     .op = op,
                                                     .annotation = annotation,
                                                     .comment = has_source ? comment_ : std::nullopt,
                                                     .line = line_,
                                                     .subgraph = subgraph_});
    }

    void read_comment(std::string_view line) {
        if (const std::optional<SourceComment> comment = parse_source_comment(line)) {
            comment_ = graph_.comments.size();
            graph_.comments.push_back(*comment);
        } else if (line.find("No stacktrace found") != kNowhere) {
            comment_.reset();
        }
    }

    // On the `def` line, or one to a line after it.
    void read_parameters(std::string_view text) {
        by_name_ = {};
        comment_.reset();
        first_node_ = graph_.nodes.size();
        for (;; text = next_line()) {
            text = trimmed(before_comment(text));
            const std::size_t size = text.size();
            std::string_view parameters = take_outermost(text, ")");
            const bool is_last = parameters.size() < size || rest_.empty();
            while (!parameters.empty()) {
                std::string_view parameter = trimmed(take_outermost(parameters, ","));
                take_while(parameter, [](char c) { return c == '*'; });
                const std::string_view name = take_while(parameter, is_name_part);
                if (!name.empty() && name != "self") add_input(name, take_annotation(parameter));
            }
            if (is_last) break;
        }
        takes_tree_ = false;
    }

    void add_input(std::string_view name, std::string_view annotation) {
        add(name, "placeholder", annotation).target = name;
    }

    // A graph that takes its inputs as a tree names them in its body, and its parameters are no nodes.
    void add_leaf_input(std::string_view name, std::string_view annotation) {
        if (!std::exchange(takes_tree_, true)) {
            graph_.nodes.resize(first_node_);
            by_name_ = {};
        }
        if (!name.empty() && !by_name_.contains(name)) add_input(name, annotation);
    }

    void read_return(std::string_view text) {
        PrintedNode node = {
            .name = "output", .op = "output", .target = "output", .line = line_, .subgraph = subgraph_};
        text = trimmed(before_comment(text));
        const bool is_tree = skip(text, "pytree.tree_unflatten(");
        const bool continues = text == "(" || text == "[";
        add_arguments(node, is_tree && !continues ? take_outermost(text, ",") : text);
        for (bool is_first = true; continues && !rest_.empty(); is_first = false) {
            text = trimmed(before_comment(next_line()));
            if (text.starts_with(')') || text.starts_with(']')) {
                node.arguments += text[0];
                break;
            }
            if (!is_first) node.arguments += ", ";
            add_arguments(node, text.substr(0, text.size() - (text.ends_with(',') ? 1 : 0)));
        }
        graph_.nodes.push_back(std::move(node));
    }

    void read_statement(std::string_view line) {
        if (line.find("= fx_pytree.tree_flatten_spec(") != kNowhere)
            return read_leaves(take_until(line, " = "));
        std::string_view statement = take_outermost(line, ";  ");
        const std::string_view whole = statement;
        const std::string_view name = take_while(statement, is_name_part);
        if (name.empty()) return;
        const std::string_view after = trimmed(statement);
        if (!after.starts_with(':') && !after.starts_with("= ")) return read_in_place(whole, line);
        if (after.starts_with(':') && whole.find("\"; ") != kNowhere) return read_leaves(whole);
        const std::string_view annotation = take_annotation(statement);
        if (statement.empty()) return add_leaf_input(name, annotation);
        if (const auto known = by_name_.find(statement); known != by_name_.end()) {
            // Dynamo's inputs are parameters under one name and nodes under another.
            if (PrintedNode& input = graph_.nodes[known->second]; input.op == "placeholder") {
                input.name = name;
                by_name_[name] = std::size_t{known->second};
            }
            return;
        }
        if (statement == "None" || statement.ends_with(" = None")) return;  // It only frees values.
        PrintedNode call = {.op = "call_function"};
        read_value(call, statement);
        add_call(name, annotation, std::move(call));
    }

    // `a: "f32[2]"; b: "f32[2]"; ` or `a, b,`
    void read_leaves(std::string_view text) {
        const std::string_view separator = text.find(';') == kNowhere ? "," : ";";
        while (!text.empty()) {
            std::string_view leaf = trimmed(take_outermost(text, separator));
            const std::string_view name = take_while(leaf, is_name_part);
            add_leaf_input(name, take_annotation(leaf));
        }
    }

    // `y += z;  y_1 = y` or `y[0] = z;  setitem = y`
    void read_in_place(std::string_view change, std::string_view rest) {
        std::string_view naming = take_outermost(rest, ";  ");
        const std::string_view name = take_while(naming, is_name_part);
        if (name.empty()) return;
        PrintedNode call = {.op = "call_function"};
        std::string_view left = take_outermost(change, " ");
        std::string_view symbol = take_until(change, " ");
        if (symbol == "=" && left.ends_with(']')) {
            const std::string_view owner = take_until(left, "[");
            set_operator(call, "setitem", {owner, left.substr(0, left.size() - 1), change});
        } else if (symbol.ends_with('=')) {
            symbol.remove_suffix(1);
            std::string_view plain = binary_name(symbol);
            set_operator(call, "i" + std::string(take_until(plain, "_")), {left, change});
        } else {
            return;
        }
        add_call(name, take_annotation(naming), std::move(call));
    }

    void add_call(std::string_view name, std::string_view annotation, PrintedNode call) {
        PrintedNode& node = add(name, call.op, annotation);
        node.target = std::move(call.target);
        node.inputs = std::move(call.inputs);
        node.arguments = std::move(call.arguments);
    }

    void read_value(PrintedNode& node, std::string_view value) {
        std::string_view right = value;
        const std::string_view left = take_outermost(right, " ");
        if (const std::string_view name = binary_name(take_until(right, " ")); !name.empty()) {
            return set_operator(node, name, {left, right});
        }
        for (const auto& [symbol, name] : kUnary) {
            if (skip(value, symbol)) return set_operator(node, name, {value});
        }
        const bool is_call = value.ends_with(')');
        std::string_view inside = value;
        std::string_view callee = take_while(inside, [](char c) { return is_name_part(c) || c == '.'; });
        const bool is_bracketed = inside.size() >= 2;
        if (is_bracketed) inside = inside.substr(1, inside.size() - 2);
        if (value.ends_with(']')) return set_operator(node, "getitem", {callee, inside});

        std::string_view attribute = callee;
        const std::string_view owner = take_until(attribute, ".");
        if (owner == "self" || value.starts_with("getattr(self")) {
            node.op = is_call && owner == "self" ? "call_module" : "get_attr";
            node.target = owner == "self" ? attribute : value;
            if (node.op == "call_module") add_arguments(node, inside);
        } else if (!attribute.empty() && attribute.find('.') == kNowhere && by_name_.contains(owner)) {
            node.op = is_call ? "call_method" : "call_function";
            node.target = is_call ? attribute : "getattr";
            add_arguments(node, owner);
            if (!is_call) node.arguments += ", '" + std::string(attribute) + "'";
            if (!inside.empty()) add_arguments(node, inside, ", ");
        } else {
            if (!skip(callee, "torch.ops.")) skip(callee, "_");
            node.target = callee;
            add_arguments(node, inside);
        }
    }

    void set_operator(PrintedNode& node, std::string_view name,
                      std::initializer_list<std::string_view> operands) {
        node.target = "operator." + std::string(name);
        for (const std::string_view operand : operands)
            add_arguments(node, operand, node.arguments.empty() ? "" : ", ");
    }

    void add_arguments(PrintedNode& node, std::string_view text, std::string_view separator = "") {
        node.arguments += separator;
        for (bool is_attribute = false; !text.empty();) {
            std::string_view token = take_while(text, is_name_part);
            if (token.empty()) {
                token = text.substr(0, text[0] == '\'' || text[0] == '"' ? end_of_string(text, 0) : 1);
                text.remove_prefix(token.size());
                node.arguments += token;
            } else if (skip(text, " = ")) {
                node.arguments.append(token).append("=");
            } else if (is_digit(token[0]) || is_attribute || text.starts_with('(') || text.starts_with('=') ||
                       !by_name_.contains(token)) {
                node.arguments += token;
            } else {
                node.inputs.push_back(token);
                node.arguments += '%';
            }
            is_attribute = token == ".";
        }
    }

    std::string_view rest_;
    std::uint32_t line_ = 0;
    PrintedGraph graph_;
    std::string_view subgraph_;
    std::optional<std::size_t> comment_;
    std::unordered_map<std::string_view, std::size_t> by_name_;  // The nodes of the present function.
    std::size_t first_node_ = 0;
    bool takes_tree_ = false;
};

}  // namespace

PrintedGraph parse_graph(std::string_view text) { return GraphParser(text).parse(); }

}  // namespace dynascope::trace
