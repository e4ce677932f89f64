// The lifter's stack: pending values, settling them, and making them fit to print.
#include <unordered_map>

#include "bytecode/versions.h"
#include "lift/lifter.h"

namespace dynascope {
namespace {

Expr* clone(const Builder& build, Expr* value, std::unordered_map<const Expr*, Expr*>& clones) {
    if (!has_mark(value, mark::kShuffled)) return value;
    if (const auto known = clones.find(value); known != clones.end()) return known->second;
    Expr* made = clones[value] = build.adopt(value->kind, build.arena().copy<Expr*>(value->items));
    made->marks = mark::kShuffled;
    made->node = value->node;
    for (Expr*& item : made->items) item = clone(build, item, clones);
    return made;
}

}  // namespace

Lifter::Lifter(Unit& unit, const Graph& graph)
    : unit_(unit),
      graph_(graph),
      build_(unit.job.build),
      is_dynamo_(unit.job.is_dynamo),
      stack_(unit.job.scratch),
      here_(graph.entry) {
    constexpr std::size_t kUsualDepth = 32;
    stack_.reserve(kUsualDepth);
}

void Lifter::fail(const char* cause) const { throw Unstructured(cause, graph_.offset(here_)); }

NodeId Lifter::step(NodeId id) {
    here_ = id;
    unit_.job.spend(1);
    const Node& node = graph_[id];
    if (is_dynamo_ && strict_ == 0 && fold_shuffle(node)) return id;
    return node.computes_value() ? compute(id) : statement(id);
}

Expr* Lifter::evaluate(NodeId start, NodeId end) {
    const Strict strict(*this);
    for (NodeId id = start; id != end;) id = graph_[step(id)].next.to;
    return pop();
}

Stmt* Lifter::write(StmtKind kind, std::initializer_list<Expr*> items, NodeId last) {
    settle();
    Stmt* statement = build_.stmt(kind, items, last == kNoNode ? kNoOffset : graph_.offset(last));
    build_.append(*block_, statement);
    return statement;
}

void Lifter::yield(Expr* value) {
    if (value->kind != ExprKind::Definition && !is_name(value, Scope::Temporary)) value->node = here_;
    stack_.push_back(value);
}

Expr* Lifter::take() {
    Expr* top = peek();
    stack_.pop_back();
    settled_ = std::min(settled_, stack_.size());
    return top;
}

Expr* Lifter::peek(std::size_t depth) const {
    if (depth == 0 || depth > stack_.size()) fail("a value is used outside the statement that holds it");
    return stack_[stack_.size() - depth];
}

Exprs Lifter::take(std::size_t count) {
    if (count > stack_.size()) fail("a value is used outside the statement that holds it");
    const Exprs values = build_.arena().copy<Expr*>(std::span(stack_).last(count));
    stack_.resize(stack_.size() - count);
    settled_ = std::min(settled_, stack_.size());
    return values;
}

// From the top down, since finishing one value may settle those below it.
Exprs Lifter::pop(std::size_t count) {
    if (count > stack_.size()) fail("a value is used outside the statement that holds it");
    const Exprs values = build_.arena().array<Expr*>(count);
    while (count > 0) values[--count] = pop();
    return values;
}

Expr* Lifter::pop_iterable() {
    Expr* value = take();
    while (value->kind == ExprKind::Iterator) value = value->items[0];
    return is_constant(value, ConstantKind::FrozenSet) && !value->constant->items.empty()
               ? spread(value->constant, ExprKind::Set)
               : finish(value);
}

bool Lifter::is_settled(const Expr* value) const {
    switch (value->kind) {
        case ExprKind::Constant:
        case ExprKind::Opaque:
        case ExprKind::CodeObject:
        case ExprKind::Marker:
        case ExprKind::Cell:
        case ExprKind::Builtin: return true;
        case ExprKind::Name:
            // Dynamo loads only locals that are bound. release() watches over stores to them.
            return is_name(value, Scope::Temporary) || has_mark(value, mark::kFixed) ||
                   (is_dynamo_ && !unit_.has_walrus && is_name(value, Scope::Local));
        default: return has_mark(value, mark::kShuffled) && !unit_.has_walrus;
    }
}

void Lifter::settle() {
    if (strict_ > 0 || block_ == nullptr) fail("a statement stands within an expression");
    // Finishing a value may come back here, when all that is older is settled and all that is newer must
    // wait.
    if (is_settling_) return;
    if (is_dynamo_ && unit_.has_walrus) settled_ = 0;
    is_settling_ = true;
    for (std::size_t index = settled_; index < stack_.size(); ++index) settle_slot(index, false);
    is_settling_ = false;
    settled_ = stack_.size();
}

void Lifter::pin(std::size_t count) {
    settle();
    for (std::size_t index = 0; index < std::min(count, stack_.size()); ++index) settle_slot(index, true);
}

void Lifter::pin_lists() {
    settle();
    for (std::size_t index = 0; index < stack_.size(); ++index)
        settle_slot(index, has_mark(stack_[index], mark::kShuffled));
}

void Lifter::settle_slot(std::size_t index, bool pins) {
    Expr* value = stack_[index];
    if (!pins && is_settled(value)) return;
    // While it is finished, the value must not find itself on the stack.
    stack_[index] = build_.constant(ConstantKind::None);
    settle(value, pins);
    stack_[index] = value;
}

void Lifter::settle(Expr*& value, bool pins) {
    if (is_settled(value) && !(pins && (has_mark(value, mark::kShuffled) || is_name(value, Scope::Local))))
        return;
    if (is_dynamo_ && !pins && is_display(value)) {
        unit_.job.spend(value->items.size());
        for (Expr*& item : value->items) settle(item, false);
        value->marks = (value->marks & mark::kGrowable) | mark::kShuffled;
        return;
    }
    value = spill(finish(value));
}

Expr* Lifter::spill(Expr* value, std::string_view stem) {
    if (is_name(value, Scope::Temporary)) return value;
    Expr* temporary = unit_.temporary(stem);
    const NodeId producer = value->node >= 0 && value->node < graph_.size() ? value->node : kNoNode;
    // A value that was settled long ago is written where the code now stands, so that stepping goes forward.
    const bool is_fresh = producer != kNoNode && !is_settled(value);
    build_.append(*block_, build_.stmt(StmtKind::Assign, {value, temporary},
                                       is_fresh ? graph_.offset(producer) : kNoOffset));
    if (producer != kNoNode) locate(temporary, producer);
    return temporary;
}

void Lifter::assign_temporary(Expr* temporary) {
    Expr* value = pop();
    if (!is_name(value, Scope::Temporary) && value->node >= 0 && value->node < graph_.size())
        locate(temporary, value->node);
    write(StmtKind::Assign, {value, temporary}, kNoNode);
}

// Tells a debugger where to find the value: on the stack, right after the instruction that made it.
void Lifter::locate(const Expr* temporary, NodeId producer, std::uint32_t depth) {
    if (unit_.parent != nullptr) return;
    const Node& node = graph_[producer];
    const Instruction& instruction = graph_.instruction(node.instruction);
    const auto after = static_cast<std::size_t>(node.instruction) + 1;
    const Version version = unit_.code.version;
    const bool is_method = instruction.opcode == Opcode::LOAD_METHOD ||
                           instruction.opcode == Opcode::LOAD_SUPER_ATTR ||
                           (instruction.opcode == Opcode::LOAD_ATTR &&
                            python::load_attr_loads_methods(version) && (instruction.arg & 1) != 0);
    const bool is_plain = (node.op < Op::Accumulator && node.op != Op::Compare) || node.op == Op::InPlace ||
                          node.op == Op::Unpack || node.op == Op::UnpackStarred ||
                          (node.op == Op::Compare && instruction.target == kNoInstruction);
    if (is_method) unit_.temporary_sites.push_back({temporary->node, instruction.offset, 0});
    if (is_method || !is_plain || after >= graph_.instructions.size()) return;
    if (instruction.opcode == Opcode::LOAD_GLOBAL && python::pushes_null_after_callee(version))
        depth += instruction.arg & 1;
    if (node.op == Op::Load && graph_[node.next.to].instruction == node.instruction) ++depth;
    unit_.temporary_sites.push_back({temporary->node, graph_.instructions[after].offset, depth});
}

// Before a variable changes, the stack stops referring to it.
void Lifter::release(std::string_view variable) {
    settle();
    if (!is_dynamo_) return;
    Expr* temporary = nullptr;
    const auto replace = [&](const auto& self, Expr*& value) -> void {
        if (has_mark(value, mark::kShuffled)) {
            unit_.job.spend(value->items.size());
            for (Expr*& item : value->items) self(self, item);
        }
        if (!is_name(value, Scope::Local) || value->text != variable) return;
        if (temporary == nullptr) temporary = spill(value);
        value = temporary;
    };
    for (Expr*& value : stack_) replace(replace, value);
}

Exprs Lifter::save() const {
    const Exprs saved = build_.arena().copy(stack_);
    if (is_dynamo_) {
        std::unordered_map<const Expr*, Expr*> clones;
        for (Expr*& value : saved) value = clone(build_, value, clones);
    }
    return saved;
}

void Lifter::restore(Exprs saved) {
    stack_.assign(saved.begin(), saved.end());
    settled_ = stack_.size();
}

Expr* Lifter::finish(Expr* value) {
    if (value->kind >= ExprKind::FirstInternal || value->kind == ExprKind::Slice)
        return finish_internal(value);
    if (has_mark(value, mark::kShuffled)) escape(value);
    return has_mark(value, mark::kUnfinished) ? finish_items(value) : value;
}

Expr* Lifter::finish_items(Expr* value) {
    value->marks &= static_cast<std::uint8_t>(~mark::kUnfinished);
    if (value->kind == ExprKind::And || value->kind == ExprKind::Or) {
        // Built from the right, one operand at a time.
        Expr* flat = build_.expr(value->kind);
        flat->marks = value->marks & mark::kTest;
        flat->node = value->node;
        const auto add = [&](Expr* operand) {
            if (operand->kind == flat->kind && has_mark(operand, mark::kTest)) {
                for (Expr* inner : operand->items) build_.append(flat, inner);
            } else {
                build_.append(flat, operand);
            }
        };
        Expr* rest = value;
        for (; rest == value || (rest->kind == flat->kind && has_mark(rest, mark::kUnfinished));
             rest = rest->items[1]) {
            add(rest->items[0]);
        }
        add(rest);
        return flat;
    }
    // A display of three or more constants is compiled as one constant, unpacked.
    const Expr* only = value->items.size() == 1 && value->items[0]->kind == ExprKind::Starred
                           ? value->items[0]->items[0]
                           : nullptr;
    const ConstantKind packed = value->kind == ExprKind::Set ? ConstantKind::FrozenSet : ConstantKind::Tuple;
    if (only != nullptr && value->kind != ExprKind::Tuple && is_constant(only, packed) &&
        only->constant->items.size() > (value->kind == ExprKind::Set ? 0 : 2)) {
        Expr* spelled = spread(only->constant, value->kind);
        while (spelled->items.size() < 3)
            build_.append(spelled, spelled->items[0]);  // The set had duplicates.
        spelled->node = value->node;
        return spelled;
    }
    // From 3.14 so are the constants before a set's first starred item.
    const Exprs items = value->items;
    if (value->kind == ExprKind::Set && items.size() > 1 && items[0]->kind == ExprKind::Starred &&
        items[1]->kind == ExprKind::Starred && is_constant(items[0]->items[0], ConstantKind::FrozenSet)) {
        Expr* spelled = spread(items[0]->items[0]->constant, ExprKind::Set);
        for (Expr* item : items.subspan(1)) build_.append(spelled, item);
        spelled->node = value->node;
        return spelled;
    }
    // The items wait on the stack, where one that is also held elsewhere can be found.
    const std::size_t count = value->items.size();
    stack_.insert(stack_.end(), value->items.begin(), value->items.end());
    Expr* finished = build_.adopt(value->kind, pop(count));
    finished->node = value->node;
    return finished;
}

// Slices may stand in an index as they are.
Expr* Lifter::finish_index(Expr* index) {
    const auto is_ready = [](const Expr* item) {
        return item->kind < ExprKind::FirstInternal && !has_mark(item, mark::kShuffled | mark::kUnfinished);
    };
    if (index->kind == ExprKind::Slice) return index;
    if (index->kind != ExprKind::Tuple || has_mark(index, mark::kShuffled) ||
        !std::ranges::all_of(index->items, is_ready)) {
        return finish(index);
    }
    index->marks &= static_cast<std::uint8_t>(~mark::kUnfinished);
    return index;
}

Expr* Lifter::finish_internal(Expr* value) {
    Expr* made = nullptr;
    switch (value->kind) {
        case ExprKind::Slice:
            made = build_.call({build_.builtin("slice")});
            for (Expr* bound : value->items)
                build_.append(made, bound != nullptr ? bound : build_.constant(ConstantKind::None));
            break;
        case ExprKind::Cell: {
            Expr* reader = build_.expr(ExprKind::Lambda, {build_.name(value->text, Scope::Cell)});
            made = build_.expr(ExprKind::Subscript,
                               {build_.attribute(reader, "__closure__"), build_.integer(0)});
            break;
        }
        case ExprKind::ClassBuilder: made = build_.builtin("__build_class__"); break;
        case ExprKind::CodeObject: made = unit_.opaque(value->constant, graph_[value->node].arg); break;
        case ExprKind::Closure: made = function_value(value); break;
        case ExprKind::Iterator:
            made = build_.call({build_.builtin(value->op == 1 ? "aiter" : "iter"), finish(value->items[0])});
            break;
        case ExprKind::Converted: {
            constexpr std::string_view kConverters[] = {"str", "str", "repr", "ascii"};
            made = build_.call({build_.builtin(kConverters[value->op]), value->items[0]});
            break;
        }
        case ExprKind::OnlyItem:
            made = unit_.temporary();
            write(StmtKind::Assign, {value->items[0], build_.expr(ExprKind::Tuple, {made})}, value->node);
            return made;
        default: fail("a value is used outside the statement that holds it");
    }
    if (!is_name(made, Scope::Temporary)) made->node = value->node;
    return made;
}

}  // namespace dynascope
