// Runs the tests of a `case` on a stack of unknown subjects.
#include "lift/case_tests.h"

#include "flow/copies.h"
#include "flow/stack_effect.h"

namespace dynascope {
namespace {

struct Symbol {
    enum Kind : std::uint8_t { Subject, Value, Length, FromEnd, Test, Items, Keys, Spare };
    Kind kind = Subject;
    int part = 0;
    Expr* value = nullptr;
    std::int64_t number = 0;  // for a Test, whether true means that it matched
};

struct Landing {
    Edge edge;
    std::vector<Symbol> stack;
};

class CaseReader {
  public:
    CaseReader(Unit& unit, const Graph& graph, NodeId start)
        : unit_(unit), graph_(graph), build_(unit.job.build), start_(start), at_{start} {}

    std::optional<CaseTests> read() && {
        parts_.emplace_back();
        stack_.emplace_back();
        const auto fails_alike = [&](const Landing& each) {
            return same_tail(graph_, each.edge.to, failures_[0].edge.to) &&
                   each.stack.size() == stack_.size();
        };
        if (!run(kNoNode, 0, 0) || count_captures(0) < 0 || !std::ranges::all_of(failures_, fails_alike))
            return std::nullopt;
        return CaseTests{.start = start_,
                         .parts = std::move(parts_),
                         .success = at_,
                         .failure = failures_.empty() ? Edge{} : failures_.back().edge,
                         .keeps_subject = !stack_.empty()};
    }

  private:
    // Negative if alternatives differ in it, which means that the tests were misread.
    int count_captures(int index) {
        const Part& found = part(index);
        int count = found.kind == ExprKind::MatchMapping && found.star >= 0 ? count_captures(found.star) : 0;
        for (const int item : found.items) {
            const int own = count_captures(item);
            const bool is_alternative = found.kind == ExprKind::MatchOr && item != found.items[0];
            if (own < 0 || (is_alternative && own != count)) return -1;
            if (!is_alternative) count += own;
        }
        return count + static_cast<int>(found.captures.size());
    }

    [[nodiscard]] bool is_done() const {
        if (stack_.empty()) return true;
        return at_.to != start_ && stack_.size() == 1 && stack_[0].kind == Symbol::Subject &&
               stack_[0].part == 0 &&
               (failures_.empty() ? graph_[at_.to].op != Op::Pop : failures_.back().stack.size() == 1);
    }

    [[nodiscard]] bool has_alternative() const {
        return !failures_.empty() && !failures_.back().stack.empty() &&
               graph_[failures_.back().edge.to].is(Op::Copy, 1);
    }

    // Runs to the end of the pattern, or of the alternative that leads to `join`.
    bool run(NodeId join, std::size_t height, int nesting) {
        constexpr int kDeepest = 100;
        if (nesting > kDeepest) return false;
        for (NodeId steps = 0; steps < graph_.size(); ++steps) {
            // An or-pattern that ends an alternative may share its join.
            if (at_.to == join && (!has_alternative() || failures_.back().stack.size() <= height))
                return true;
            if (at_.to == join) return read_alternatives(nesting);
            const bool is_join = at_.to != start_ && graph_[at_.to].predecessors > 1;
            // What looks like another alternative may be the next case, so it is tried on a copy.
            while (is_join && !stack_.empty() && has_alternative() && at_.to != joined_ &&
                   failures_.back().stack.size() > height && CaseReader(*this).read_alternatives(nesting)) {
                read_alternatives(nesting);
            }
            if (join == kNoNode && is_done()) return true;
            unit_.job.spend(1);
            if (stack_.empty() || graph_[at_.to].region != graph_[start_].region || !step(graph_[at_.to]))
                return false;
        }
        return false;
    }

    // The first alternative has just matched. The others start where it fails.
    bool read_alternatives(int nesting) {
        unit_.job.spend(parts_.size() + failures_.size());
        const Edge join = at_;
        const std::vector<Symbol> start = failures_.back().stack;
        if (start.back().kind != Symbol::Subject) return false;
        const int subject = start.back().part;
        std::vector<int> alternatives{close_alternative(subject, start.size())};
        std::vector<Symbol> matched = stack_;
        while (has_alternative() && failures_.back().stack.size() == start.size()) {
            at_ = failures_.back().edge;
            while (!failures_.empty() && failures_.back().edge.to == at_.to) failures_.pop_back();
            stack_ = start;
            joined_ = at_.to;
            const std::size_t earlier = failures_.size();
            if (!run(join.to, start.size(), nesting + 1) || stack_.size() != matched.size()) return false;
            alternatives.push_back(close_alternative(subject, start.size()));
            for (std::size_t index = 0; index < matched.size(); ++index) {
                if (matched[index].kind == stack_[index].kind && matched[index].part == stack_[index].part)
                    continue;
                if (matched[index].kind != Symbol::Subject || stack_[index].kind != Symbol::Subject) {
                    matched[index].kind = Symbol::Spare;
                } else {
                    part(matched[index].part).siblings.push_back(stack_[index].part);
                }
            }
            if (failures_.size() == earlier) break;  // irrefutable
        }
        part(subject).kind = ExprKind::MatchOr;
        part(subject).items = std::move(alternatives);
        stack_ = std::move(matched);
        at_ = join;
        return true;
    }

    // Moves what is known of the subject into a part of its own, to which the alternative's copies then
    // refer.
    int close_alternative(int subject, std::size_t height) {
        const Part finished = std::exchange(part(subject), Part{});
        const auto index = static_cast<int>(parts_.size());
        parts_.push_back(finished);
        const auto is_subject = [&](const Symbol& symbol) {
            return symbol.kind == Symbol::Subject && symbol.part == subject;
        };
        bool is_first = true;
        for (Symbol& symbol : std::span(stack_).subspan(std::min(height - 1, stack_.size()))) {
            if (is_subject(symbol) && !std::exchange(is_first, false)) symbol.part = index;
        }
        return index;
    }

    Part& part(int index) { return parts_[static_cast<std::size_t>(index)]; }

    [[nodiscard]] bool top_is(Symbol::Kind kind, std::size_t depth = 1) const {
        return depth <= stack_.size() && stack_[stack_.size() - depth].kind == kind;
    }

    Symbol pop() {
        const Symbol top = stack_.back();
        stack_.pop_back();
        return top;
    }

    // Gives a part its kind. A part is tested once.
    bool decide(int index, ExprKind kind) {
        return std::exchange(part(index).kind, kind) == ExprKind::MatchAs;
    }

    void add_items(int index, std::size_t count) {
        while (part(index).items.size() < count) {
            part(index).items.push_back(static_cast<int>(parts_.size()));
            parts_.emplace_back();
        }
    }

    void push_test(bool matches_if) {
        stack_.push_back({.kind = Symbol::Test, .number = matches_if ? 1 : 0});
    }

    bool step(const Node& node) {
        const auto depth = static_cast<std::size_t>(node.arg);
        const NodeId id = std::exchange(at_, node.next).to;
        switch (node.op) {
            case Op::Nop: return true;
            case Op::Copy:
                if (depth > stack_.size()) return false;
                stack_.push_back(stack_[stack_.size() - depth]);
                return true;
            case Op::Swap:
                if (depth > stack_.size()) return false;
                std::swap(stack_.back(), stack_[stack_.size() - depth]);
                return true;
            case Op::Pop: pop(); return true;
            case Op::Store: return top_is(Symbol::Subject) && capture(pop().part, id);
            case Op::Constant:
                if (!has_literal(*node.constant)) return false;
                stack_.push_back({.kind = Symbol::Value, .value = build_.constant(node.constant)});
                return true;
            case Op::Load:
                stack_.push_back({.kind = Symbol::Value, .value = unit_.variable(node, use::kRead)});
                return true;
            case Op::Attribute:
                if (!top_is(Symbol::Value) || !is_dotted(stack_.back().value)) return false;
                stack_.back().value = build_.attribute(stack_.back().value, graph_.name(node));
                return true;
            case Op::Branch: return branch(node);
            case Op::Compare: return compare(static_cast<CompareOp>(node.flag));
            case Op::IsSequence:
            case Op::IsMapping:
                if (!top_is(Symbol::Subject)) return false;
                push_test(true);
                return decide(stack_[stack_.size() - 2].part,
                              node.op == Op::IsSequence ? ExprKind::MatchSequence : ExprKind::MatchMapping);
            case Op::Length:
                if (!top_is(Symbol::Subject)) return false;
                stack_.push_back({.kind = Symbol::Length, .part = stack_.back().part});
                return true;
            case Op::Binary:
                if (!top_is(Symbol::Value) || !top_is(Symbol::Length, 2) ||
                    !is_constant(stack_.back().value, ConstantKind::Int))
                    return false;
                stack_[stack_.size() - 2] = {.kind = Symbol::FromEnd,
                                             .number = stack_.back().value->constant->integer};
                pop();
                return true;
            case Op::Subscript: return subscript();
            case Op::Unpack:
            case Op::UnpackStarred: return unpack(node);
            case Op::MatchClass: return match_class(node);
            default: return mapping_step(node);
        }
    }

    static bool is_dotted(const Expr* value) {
        return value->kind == ExprKind::Name || value->kind == ExprKind::Attribute;
    }

    static bool is_literal(const Expr* value) {
        return value->kind == ExprKind::Attribute ||
               (value->kind == ExprKind::Constant && value->constant->kind <= ConstantKind::Bytes &&
                value->constant->kind != ConstantKind::Ellipsis);
    }

    bool capture(int index, NodeId store) {
        part(index).captures.push_back(store);
        return std::ranges::all_of(std::vector(part(index).siblings),
                                   [&](int sibling) { return capture(sibling, store); });
    }

    bool branch(const Node& node) {
        if (node.keep() != Keep::Neither || !top_is(Symbol::Test)) return false;
        const bool matches_if = pop().number == 1;
        at_ = matches_if ? node.next : node.jump;
        Landing landing{matches_if ? node.jump : node.next, stack_};
        for (; !landing.stack.empty() && graph_[landing.edge.to].op == Op::Pop; landing.stack.pop_back()) {
            // On a later line, dropping the subject itself is the pattern of `case _ if guard`.
            if (landing.stack.size() == 1 && graph_[start_].is(Op::Copy, 1) &&
                graph_[landing.edge.to].line > node.line)
                break;
            landing.edge = graph_[landing.edge.to].next;
        }
        failures_.push_back(std::move(landing));
        return true;
    }

    bool compare(CompareOp op) {
        if (!top_is(Symbol::Value) || stack_.size() < 2) return false;
        Expr* value = pop().value;
        const Symbol left = pop();
        const bool is_singleton =
            value->kind == ExprKind::Constant && value->constant->kind <= ConstantKind::False;
        if (left.kind == Symbol::Items) {
            push_test(op == CompareOp::IsNot);
            return is_constant(value, ConstantKind::None);
        }
        push_test(true);
        if (left.kind == Symbol::Length) {
            constexpr std::int64_t kLongest = 1 << 16;
            if (!is_constant(value, ConstantKind::Int) || value->constant->integer > kLongest ||
                value->constant->integer < 0)
                return false;
            part(left.part).length = value->constant->integer;
            part(left.part).is_exact = op == CompareOp::Equal;
            return op == CompareOp::Equal || op == CompareOp::GreaterEqual;
        }
        if (left.kind != Symbol::Subject || op != (is_singleton ? CompareOp::Is : CompareOp::Equal) ||
            !is_literal(value))
            return false;
        part(left.part).value = value;
        return decide(left.part, ExprKind::MatchValue);
    }

    // A sequence with `*_` is indexed, and so is everything on 3.10.
    bool subscript() {
        if (stack_.size() < 2) return false;
        const Symbol index = pop();
        const Symbol whole = pop();
        const bool from_start = index.kind == Symbol::Value && is_constant(index.value, ConstantKind::Int);
        if (!from_start && index.kind != Symbol::FromEnd) return false;
        std::int64_t place = from_start ? index.value->constant->integer : index.number;
        if (whole.kind == Symbol::Subject && part(whole.part).kind == ExprKind::MatchSequence &&
            !part(whole.part).is_exact) {
            const std::int64_t size = part(whole.part).length + 1;
            add_items(whole.part, static_cast<std::size_t>(size));
            if (!from_start) place = size - place;
            // The star stands just after the last item that is counted from the start.
            if (from_start && place < size) part(whole.part).star = static_cast<int>(place) + 1;
        } else if (whole.kind != Symbol::Items || !from_start) {
            return false;
        }
        if (place < 0 || place >= std::ssize(part(whole.part).items)) return false;
        stack_.push_back({.part = part(whole.part).items[static_cast<std::size_t>(place)]});
        return true;
    }

    bool unpack(const Node& node) {
        const Symbol whole = pop();
        const auto count = static_cast<std::size_t>(stack_effect(node).pushes);
        if (whole.kind == Symbol::Keys) {
            stack_.resize(stack_.size() + count, {.kind = Symbol::Spare});
            return count == part(whole.part).labels.size();
        }
        if (whole.kind == Symbol::Subject && part(whole.part).kind == ExprKind::MatchSequence) {
            const bool has_star = node.op == Op::UnpackStarred;
            if (part(whole.part).is_exact == has_star ||
                part(whole.part).length + (has_star ? 1 : 0) != static_cast<std::int64_t>(count))
                return false;
            add_items(whole.part, count);
            if (has_star) part(whole.part).star = node.arg & 0xff;
        } else if (whole.kind != Symbol::Items) {
            return false;
        }
        const std::vector<int>& items = part(whole.part).items;
        for (auto& item : std::views::reverse(items)) stack_.push_back({.part = item});
        return items.size() == count;
    }

    bool match_class(const Node& node) {
        if (!top_is(Symbol::Value) || !top_is(Symbol::Value, 2) || !top_is(Symbol::Subject, 3)) return false;
        const Expr* names = pop().value;
        Expr* type = pop().value;
        const int index = pop().part;
        constexpr std::int32_t kMostItems = 1 << 16;
        if (!is_constant(names, ConstantKind::Tuple) || !is_dotted(type) || node.arg > kMostItems)
            return false;
        part(index).value = type;
        for (const Constant* name : names->constant->items)
            part(index).labels.push_back(build_.constant(name));
        add_items(index, static_cast<std::size_t>(node.arg) + names->constant->items.size());
        stack_.push_back({.kind = Symbol::Items, .part = index});
        if (node.flag == 1) push_test(true);
        return decide(index, ExprKind::MatchClass);
    }

    int add_rest(int mapping) {
        part(mapping).star = static_cast<int>(parts_.size());
        parts_.emplace_back();
        return part(mapping).star;
    }

    bool mapping_step(const Node& node) {
        switch (node.op) {
            case Op::BuildTuple: {
                const Exprs keys =
                    build_.arena().array<Expr*>(std::min(static_cast<std::size_t>(node.arg), stack_.size()));
                for (auto& key : std::views::reverse(keys)) {
                    if (!top_is(Symbol::Value)) return false;
                    key = pop().value;
                }
                stack_.push_back({.kind = Symbol::Value, .value = build_.adopt(ExprKind::Tuple, keys)});
                return true;
            }
            case Op::MatchKeys: {
                if (!top_is(Symbol::Value) || !top_is(Symbol::Subject, 2)) return false;
                const Expr* keys = pop().value;
                const int index = stack_.back().part;
                std::vector<Expr*>& labels = part(index).labels;
                labels.assign(keys->items.begin(), keys->items.end());
                if (is_constant(keys, ConstantKind::Tuple)) {
                    for (const Constant* key : keys->constant->items) labels.push_back(build_.constant(key));
                }
                if (part(index).kind != ExprKind::MatchMapping || !std::ranges::all_of(labels, is_literal))
                    return false;
                add_items(index, labels.size());
                stack_.push_back({.kind = Symbol::Keys, .part = index});
                stack_.push_back({.kind = Symbol::Items, .part = index});
                if (node.flag == 1) push_test(true);
                return true;
            }
            case Op::CopyWithoutKeys:
                if (!top_is(Symbol::Keys)) return false;
                stack_.back() = {.part = add_rest(stack_.back().part)};
                return true;
            case Op::BuildDict:  // `**rest` is a copy of the subject, less the keys
                if (!top_is(Symbol::Keys) || node.arg != 0) return false;
                stack_.push_back({.part = add_rest(stack_.back().part)});
                return true;
            case Op::DictUpdate: return pop().kind == Symbol::Subject;
            case Op::DeleteSubscript:
                return stack_.size() >= 2 && pop().kind == Symbol::Spare && pop().kind == Symbol::Subject;
            default: return false;
        }
    }

    Unit& unit_;
    const Graph& graph_;
    const Builder& build_;
    const NodeId start_;
    Edge at_;
    NodeId joined_ = kNoNode;
    std::vector<Part> parts_;
    std::vector<Symbol> stack_;
    std::vector<Landing> failures_;
};

}  // namespace

std::optional<CaseTests> read_case(Unit& unit, const Graph& graph, NodeId start) {
    return CaseReader(unit, graph, start).read();
}

}  // namespace dynascope
