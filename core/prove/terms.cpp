#include "prove/terms.h"

#include <algorithm>
#include <bit>

#include "bytecode/listing.h"

namespace dynascope::proving {

Terms::Terms() { make(Kind::Null, {}); }

std::size_t Terms::Hash::operator()(const Node* node) const {
    constexpr std::size_t kMultiplier = 1'000'003;
    std::size_t hash = node->text.empty() ? 0 : std::hash<std::string_view>()(node->text);
    hash = (hash * kMultiplier) + static_cast<std::size_t>(node->kind);
    hash = (hash * kMultiplier) + static_cast<std::size_t>(node->number);
    for (const Term operand : node->operands) hash = (hash * kMultiplier) + static_cast<std::size_t>(operand);
    return hash;
}

bool Terms::Equal::operator()(const Node* a, const Node* b) const {
    return a->kind == b->kind && a->number == b->number && a->text == b->text &&
           std::ranges::equal(a->operands, b->operands);
}

Term Terms::add(const Node& node) {
    constexpr std::size_t kCostOfNode = 8;
    spend(kCostOfNode);
    nodes_.push_back(arena_.make(node));
    return static_cast<Term>(nodes_.size() - 1);
}

Term Terms::make(Kind kind, Operands operands, std::int64_t number, std::string_view text) {
    spend(1 + operands.size() + (text.size() / 16));
    Node node{.kind = kind, .number = number, .text = text, .operands = operands};
    if (const auto found = known_.find(&node); found != known_.end()) return found->second;
    node.holds_objects = kind == Kind::Object;
    node.holds_code = kind == Kind::Code;
    for (const Term operand : operands) {
        const Node& inner = (*this)[operand];
        node.holds_objects |= inner.holds_objects;
        node.holds_code |= inner.holds_code;
        node.depth = std::max<std::uint16_t>(node.depth, inner.depth + 1);
    }
    if (node.depth > kDeepest) throw Unproven("a value is nested more than 500 deep");
    node.text = arena_.text(text);
    node.operands = arena_.copy(operands);
    const Term term = add(node);
    known_.emplace(nodes_.back(), term);
    return term;
}

Term Terms::fresh(std::string_view origin, Kind kind) {
    return add({.kind = kind, .number = std::ssize(nodes_), .text = origin});
}

Term Terms::frozen_set(Operands items) {
    std::vector<Term> sorted(items.begin(), items.end());
    std::ranges::sort(sorted);
    return make(Kind::FrozenSet, sorted);
}

Term Terms::constant(const Constant& value) {
    if (const auto found = constants_.find(&value); found != constants_.end()) return found->second;
    const Term term = new_constant(value);
    constants_.emplace(&value, term);
    return term;
}

Term Terms::new_constant(const Constant& value) {
    using enum ConstantKind;
    std::vector<Term> items;
    items.reserve(value.items.size());
    for (const Constant* item : value.items) items.push_back(constant(*item));
    const auto tag = static_cast<std::int64_t>(value.kind);
    switch (value.kind) {
        case None:
        case True:
        case False:
        case Ellipsis: return singleton(value.kind);
        case Int: return integer(value.integer);
        case Str: return string(value.text);
        case Bytes: return make(Kind::Literal, {}, tag, value.text);
        case Float:
        case Complex:
            return make(Kind::Literal,
                        {integer(std::bit_cast<std::int64_t>(value.real)),
                         integer(std::bit_cast<std::int64_t>(value.imaginary))},
                        tag);
        case BigInt:
            items.push_back(integer(value.integer));
            for (const std::uint16_t digit : value.digits) items.push_back(integer(digit));
            return make(Kind::Literal, items, tag);
        case Tuple: return make(Kind::Tuple, items);
        case Slice: return make(Kind::Slice, items);
        case FrozenSet: return frozen_set(items);
        case Code: codes_.push_back(value.code); return make(Kind::Code, {}, std::ssize(codes_) - 1);
        case Opaque: break;
    }
    return make(Kind::Opaque, {}, value.integer);
}

bool Terms::is_constant(Term term) const {
    const Kind kind = (*this)[term].kind;
    return kind == Kind::Singleton || kind == Kind::Int || kind == Kind::Str || kind == Kind::Literal;
}

std::string Terms::describe(Term term, int depth) const {
    constexpr std::size_t kMostShown = 6;
    constexpr std::size_t kLongestText = 60;
    const Node& node = (*this)[term];
    std::string text = printable(node.text.substr(0, kLongestText));
    const auto operand = [&](std::size_t index) {
        return depth > 0 ? describe(node.operands[index], depth - 1) : "...";
    };
    const auto list = [&] {
        std::string all;
        for (std::size_t index = 0; index < std::min(node.operands.size(), kMostShown); ++index)
            all += (index > 0 ? ", " : "") + operand(index);
        return "(" + all + (node.operands.size() > kMostShown ? ", ...)" : ")");
    };
    switch (node.kind) {
        case Kind::Null: return "nothing";
        case Kind::Unknown:
        case Kind::MaybeNull:
        case Kind::Cell:
        case Kind::Fixed: return text;
        case Kind::Part: return operand(0) + "[" + std::to_string(node.number) + "]";
        case Kind::Singleton: {
            constexpr std::string_view kNames[] = {"None", "True", "False", "..."};
            return std::string(kNames[node.number]);
        }
        case Kind::Int: return std::to_string(node.number);
        case Kind::Str: return "'" + text + "'";
        case Kind::Object: return "<a new object>";
        case Kind::TypeOf: return "type" + list();
        case Kind::Tuple: return list();
        case Kind::Slice: return "slice" + list();
        case Kind::Spread: return "*" + operand(0);
        case Kind::Method: return operand(0) + "." + text;
        case Kind::Truth: return operand(0);
        case Kind::Not: return "not " + operand(0);
        case Kind::Is: return operand(0) + " is " + operand(1);
        case Kind::Effect: return text + " " + list();
        case Kind::Read: {
            if (node.text == "item") return operand(0) + "[" + operand(1) + "]";
            if (node.text == "cell") return operand(0);
            const std::string name = printable((*this)[node.operands[1]].text.substr(0, kLongestText));
            return node.text == "global" ? name : operand(0) + "." + name;
        }
        default: return "<a constant>";
    }
}

}  // namespace dynascope::proving
