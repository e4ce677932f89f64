// Walks the instructions with an abstract stack, and joins the resulting nodes.
#include "flow/lower.h"

#include <algorithm>

#include "bytecode/opcode_table.h"
#include "flow/lowering.h"

namespace dynascope {
namespace {

// Until connect() runs, an edge that leads to an instruction holds its index in `anchor`.
Edge toward(std::int32_t instruction) { return {kNoNode, instruction}; }

}  // namespace

Graph lower(const Code& code, std::span<const Instruction> instructions, bool is_expression, Arena& arena,
            Arena& scratch) {
    return Lowering(code, instructions, is_expression, arena, scratch).run();
}

Lowering::Lowering(const Code& code, std::span<const Instruction> instructions, bool is_expression,
                   Arena& arena, Arena& scratch)
    : code_(code),
      version_(code.version),
      instructions_(instructions),
      arena_(arena),
      graph_(code, instructions, scratch),
      sites_(scratch.array<Site>(instructions.size())),
      specials_(scratch),
      blocks_(1, scratch),
      landings_(scratch),
      value_return_lines_(scratch),
      pending_(ArenaAllocator<Index>(scratch)) {
    // Fused instructions and later passes add nodes.
    graph_.nodes.reserve((instructions.size() * 5 / 4) + 8);
    specials_.reserve((instructions.size() / 4) + 8);
    specials_.emplace_back();  // lies under every stack
    graph_.is_expression = is_expression;
    for (Index index = 0; const Instruction& instruction : instructions) {
        if (instruction.target != kNoInstruction) site(instruction.target).is_target = true;
        if (instruction.opcode == Opcode::JUMP_BACKWARD) site(instruction.target).starts_loop = true;
        if (instruction.handler != kNoInstruction) site(instruction.handler).is_target = true;
        if (instruction.opcode == Opcode::RETURN_VALUE && !loads_none(index - 1) &&
            instruction.line != kNoLine) {
            value_return_lines_.push_back(instruction.line);
        }
        ++index;
    }
    std::ranges::sort(value_return_lines_);
}

Graph Lowering::run() {
    if (instructions_.empty()) throw BytecodeError("there are no instructions", 0);
    reach(0, State{});
    while (!pending_.empty()) {
        here_ = pending_.top();
        pending_.pop();
        state_ = site(here_).state;
        while (true) {
            step();
            if (next_ == kNoInstruction) break;
            go_to(next_);
            // Straight code skips the queue, which otherwise keeps the nodes close to layout order.
            const bool is_straight = static_cast<std::size_t>(next_) < sites_.size() &&
                                     !site(next_).reached && (pending_.empty() || next_ < pending_.top());
            if (!is_straight) {
                reach(next_, state_);
                break;
            }
            here_ = next_;
            site(here_).reached = true;
            site(here_).state = state_;
        }
    }
    connect();
    return std::move(graph_);
}

void Lowering::step() {
    const Instruction& instruction = at(here_);
    next_ = here_ + 1;
    last_ = kNoNode;
    if (is_goto(instruction.opcode) || instruction.opcode == Opcode::NOP) {
        pass();
        return;
    }
    if (lower_variable(instruction) || lower_call(instruction) || lower_shuffle(instruction) ||
        lower_control(instruction) || lower_value(instruction) || lower_handler(instruction)) {
        return;
    }
    fail(std::string(opcode_name(instruction.opcode)) + " stands where no compiler puts it");
}

// A plain jump or a no-op.
void Lowering::pass() {
    const Instruction& instruction = at(here_);
    const bool is_nop = instruction.opcode == Opcode::NOP;
    if (is_nop && encloses_loop()) {
        emit(Op::Nop);
        return;
    }
    if (!is_nop) next_ = instruction.target;
    const std::int32_t previous = here_ > 0 ? at(here_ - 1).line : instruction.line;
    Site& own = site(here_);
    own.is_continue = is_bare_continue();
    if (own.is_continue || instruction.line > previous ||
        (is_nop && instruction.line != previous && instruction.line != kNoLine))
        own.anchor = here_;
}

void Lowering::reach(Index target, State state) {
    if (target < 0 || static_cast<std::size_t>(target) >= sites_.size())
        fail("control runs past the last instruction");
    Site& landing = site(target);
    if (!landing.reached) {
        landing.reached = true;
        landing.state = state;
        pending_.push(target);
        return;
    }
    graph_.is_straight = false;
    bool same = state.height == landing.state.height;
    for (std::int32_t a = state.special, b = landing.state.special; same && a != b;
         a = special(a).below, b = special(b).below) {
        same = special(a).kind == special(b).kind && special(a).height == special(b).height;
    }
    if (!same) fail("two paths meet with different stacks");
    if (blocks_[static_cast<std::size_t>(state.block)].region !=
        blocks_[static_cast<std::size_t>(landing.state.block)].region) {
        fail("two paths meet under different handlers");
    }
}

void Lowering::go_to(Index target) {
    if (last_ == kNoNode) {
        site(here_).passes_to = target;
    } else {
        graph_[last_].next = toward(target);
    }
}

NodeId Lowering::emit(Op op, std::int32_t arg, std::uint8_t flag) {
    const RegionId region = current_region();
    if (region != kNoRegion) schedule_handlers(region);
    const NodeId id = graph_.size();
    // Filled in place: copying a node that was just written field by field stalls the processor.
    Node& node = graph_.nodes.emplace_back();
    node.op = op;
    node.flag = flag;
    node.arg = arg;
    node.region = region;
    node.depth = state_.values;
    node.instruction = here_;
    node.line = at(here_).line;
    if (last_ == kNoNode) {
        site(here_).node = id;
    } else {
        graph_[last_].next = {id};
    }
    return last_ = id;
}

void Lowering::operate(Op op, std::int32_t arg, std::uint8_t flag) {
    const StackEffect effect = stack_effect(graph_[emit(op, arg, flag)]);
    if (drop(static_cast<std::uint32_t>(effect.pops)) != effect.pops) fail("an operand is no value");
    push_values(effect.pushes);
}

void Lowering::fork(NodeId node, Index yes, State if_yes, Index no, State if_no) {
    graph_[node].next = toward(yes);
    graph_[node].jump = toward(no);
    graph_.is_straight = false;
    reach(yes, if_yes);
    reach(no, if_no);
    next_ = kNoInstruction;
}

// Follows instructions that gave no node, and remembers the answer in each.
void Lowering::follow_to_node(Index start) {
    Index end = start;
    Index previous = kNoInstruction;
    // Each link is turned round, to lead back along the way. That also stops a walk in a circle.
    while (site(end).node == kNoNode && !std::exchange(site(end).followed, true)) {
        previous = std::exchange(end, std::exchange(site(end).passes_to, previous));
    }
    if (site(end).node == kNoNode) {  // The jumps form a circle.
        here_ = end;
        state_ = site(end).state;
        const NodeId spin =
            graph_.add({.region = current_region(), .depth = state_.values, .instruction = end});
        graph_[spin].next = {spin};
        site(end).node = spin;
    }
    const NodeId node = site(end).node;
    for (Index anchor = site(end).anchor; previous != kNoInstruction; previous = site(previous).passes_to) {
        Site& passed = site(previous);
        if (passed.anchor == kNoInstruction) passed.anchor = anchor;
        anchor = passed.anchor;
        passed.node = node;
    }
}

Edge Lowering::resolve(Index start, std::int32_t line) {
    const Site& first = site(start);
    if (first.node == kNoNode) follow_to_node(start);
    const bool is_statement =
        first.anchor != kNoInstruction && (at(first.anchor).line > line || site(first.anchor).is_continue);
    return {first.node, is_statement ? first.anchor : kNoInstruction};
}

void Lowering::connect() {
    // Resolving may add a node, so no reference to one is kept across it.
    const auto connect_edge = [this](NodeId id, Edge Node::* member) {
        Edge edge = graph_[id].*member;
        if (edge.to == kNoNode) {
            if (edge.anchor == kNoInstruction) return;
            edge = resolve(edge.anchor, graph_[id].line);
            graph_[id].*member = edge;
        }
        ++graph_[edge.to].predecessors;
    };
    graph_.entry = resolve(0, 0).to;
    ++graph_[graph_.entry].predecessors;
    for (NodeId id = 0; id < graph_.size(); ++id) {
        connect_edge(id, &Node::next);
        if (graph_[id].forks()) connect_edge(id, &Node::jump);
    }
    if (!graph_.regions.empty()) connect_regions();
}

void Lowering::connect_regions() {
    graph_.is_straight = false;
    for (std::size_t id = 0; id < landings_.size(); ++id) {
        const Landing landing = landings_[id];
        if (!landing.scheduled || landing.handler == kNoInstruction) continue;
        const NodeId handler = resolve(landing.handler, 0).to;
        graph_.regions[id].handler = handler;
    }
    // A `try:` line leaves a no-op outside its region. A loop that returns to it encloses the `try`.
    for (Index index = 0; static_cast<std::size_t>(index) < sites_.size(); ++index) {
        const Index target = at(index).target;
        if (!is(index, Opcode::JUMP_BACKWARD) || !site(index).reached || !is(target, Opcode::NOP)) continue;
        const NodeId head = site(target).node;
        if (head == kNoNode || at(graph_[head].instruction).handler == at(target).handler) continue;
        // The test that a `while` repeats at its bottom returns there too, but its loop starts at the test.
        const NodeId test = index > 0 && is_pop_jump(at(index - 1).opcode) ? site(index - 1).node : kNoNode;
        if (test == kNoNode || graph_.encloses(graph_[head].region, graph_[test].region))
            graph_[head].loop_encloses_region = true;
    }
    graph_.count_predecessors();  // Only a handler's code can be out of reach.
}

void Lowering::fail(std::string_view cause) const {
    throw BytecodeError(std::string(cause), at(here_).offset);
}

void Lowering::fail_past_end() const {
    throw BytecodeError("control runs past the last instruction", instructions_.back().offset);
}

void Lowering::push_values(std::int32_t count) {
    constexpr std::int64_t kMostPushed = 1 << 24;
    pushed_ += count;
    if (pushed_ > kMostPushed) fail("the code moves more than 16 million values");
    state_.height += count;
    state_.values += count;
}

void Lowering::push(SlotKind kind, std::int32_t id) {
    push_values(1);
    if (kind == SlotKind::Value) return;
    const auto below = std::exchange(state_.special, static_cast<std::int32_t>(specials_.size()));
    specials_.push_back({{kind, id}, state_.height, below});
    if (!specials_.back().is_value()) --state_.values;
}

Lowering::State Lowering::without(std::uint32_t count) const {
    if (count > static_cast<std::uint32_t>(state_.height)) fail("the stack underflows");
    State rest = state_;
    rest.height -= static_cast<std::int32_t>(count);
    rest.values -= static_cast<std::int32_t>(count);
    for (; special(rest.special).height > rest.height; rest.special = special(rest.special).below) {
        if (!special(rest.special).is_value()) ++rest.values;
    }
    return rest;
}

Lowering::Slot Lowering::pop() {
    const Slot top = peek();
    drop(1);
    return top;
}

// Pops slots, and tells how many were values.
std::int32_t Lowering::drop(std::uint32_t count) {
    const std::int32_t before = state_.values;
    state_ = without(count);
    return before - state_.values;
}

Lowering::Slot Lowering::peek(std::uint32_t depth) const {
    if (depth == 0 || depth > static_cast<std::uint32_t>(state_.height)) fail("the stack underflows");
    const State rest = without(depth - 1);
    return special(rest.special).height == rest.height ? Slot(special(rest.special)) : Slot{};
}

std::int32_t Lowering::values_within(std::uint32_t depth) const {
    if (depth == 0) fail("the stack underflows");
    return state_.values - without(depth).values;
}

bool Lowering::is(Index index, Opcode opcode) const {
    return index >= 0 && static_cast<std::size_t>(index) < instructions_.size() &&
           instructions_[static_cast<std::size_t>(index)].opcode == opcode;
}

bool Lowering::is(Index index, Opcode opcode, std::uint32_t arg) const {
    return is(index, opcode) && at(index).arg == arg;
}

// Whether the instruction is that one, and nothing jumps to it.
bool Lowering::continues(Index index, Opcode opcode) const {
    return is(index, opcode) && !sites_[static_cast<std::size_t>(index)].is_target;
}

bool Lowering::loads_none(Index index) const {
    constexpr std::uint32_t kCommonNone = 7;
    if (is(index, Opcode::LOAD_COMMON_CONSTANT, kCommonNone)) return true;
    if (!is(index, Opcode::LOAD_CONST) && !is(index, Opcode::RETURN_CONST)) return false;
    const std::uint32_t arg = at(index).arg;
    return arg < code_.constants.size() && code_.constants[arg]->kind == ConstantKind::None;
}

Lowering::Index Lowering::skip_nops(Index index) const {
    while (is(index, Opcode::NOP) || is(index, Opcode::NOT_TAKEN) || is(index, Opcode::PRECALL)) ++index;
    return index;
}

}  // namespace dynascope
