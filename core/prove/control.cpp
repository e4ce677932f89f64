// Tests, jumps, loops and exceptions.
#include <algorithm>

#include "bytecode/opcode_table.h"
#include "prove/machine.h"

namespace dynascope::proving {
namespace {

// The parts of an exception.
constexpr std::int64_t kTraceback = 0;
constexpr std::int64_t kClass = 1;

}  // namespace

Term Machine::truth(Term tested) {
    const Node& node = terms_[tested];
    switch (node.kind) {
        case Kind::Truth:
        case Kind::Not:
        case Kind::Is: return tested;
        case Kind::Singleton:
            return terms_.boolean(tested != terms_.none() && tested != terms_.boolean(false));
        case Kind::Int: return terms_.boolean(node.number != 0);
        case Kind::Str: return terms_.boolean(!node.text.empty());
        default: {
            // What a graph returns is a plain tensor or number.
            const bool is_result = node.kind == Kind::Part && assumed_.is_results(node.operands[0]);
            return terms_.make(
                Kind::Truth, {effect("tests", {tested}, {is_result ? Change::Nothing : Change::Everything})});
        }
    }
}

// Testing a value is one step, and choosing the path another. This gives nothing after the first.
std::optional<Term> Machine::test_top() {
    if (version_ >= 13) return peek();
    if (frame_.halfway != Terms::kNull) return std::exchange(frame_.halfway, Terms::kNull);
    const Term condition = truth(peek());
    if (!has_stepped()) return condition;
    frame_.halfway = condition;
    run_again();
    return std::nullopt;
}

Term Machine::negation(Term condition) {
    const Node& node = terms_[condition];
    if (node.kind == Kind::Singleton) return terms_.boolean(condition != terms_.boolean(true));
    return node.kind == Kind::Not ? node.operands[0] : terms_.make(Kind::Not, {condition});
}

Term Machine::identity(Term left, Term right) {
    const auto is_unique = [&](Term term) {
        return terms_.is(term, Kind::Singleton) || terms_.is(term, Kind::Object);
    };
    if (is_unique(left) && is_unique(right)) return terms_.boolean(left == right);
    if (terms_.is(left, Kind::Singleton)) std::swap(left, right);
    if (terms_.is(right, Kind::Singleton) && terms_.is_constant(left)) return terms_.boolean(false);
    return terms_.make(Kind::Is, {left, right});
}

void Machine::branch(Term condition, Frame if_true, Frame if_false) {
    terms_.spend(2 * frame_.size());
    if (terms_.is(condition, Kind::Not)) {
        condition = terms_[condition].operands[0];
        std::swap(if_true, if_false);
    }
    if (terms_.is(condition, Kind::Singleton)) {
        frame_ = std::move(condition == terms_.boolean(true) ? if_true : if_false);
        return;
    }
    step_.effect = terms_.make(Kind::Effect, {condition}, 0, "branches on");
    step_.change = {Change::Nothing};
    step_.may_raise = false;
    step_.otherwise = std::move(if_false);
    frame_ = std::move(if_true);
}

// The value that was tested is still on the stack.
void Machine::jump_if(Term condition, bool sense, bool keeps_value) {
    Frame taken = frame_;
    taken.next = step_.instruction->target;
    pop_slot();
    if (!keeps_value) taken.stack.pop_back();
    branch(sense ? condition : negation(condition), std::move(taken), frame_);
}

void Machine::iterate(const Instruction& instruction) {
    const Term item = effect("takes the next item of", {peek()}, quiet_if_dynamos());
    terms_.spend(frame_.size());
    Frame& exhausted = step_.otherwise.emplace(frame_);
    exhausted.next = instruction.target;
    if (version_ >= 12 && !program_.is(exhausted.next++, Opcode::END_FOR))
        throw Unproven("a loop has no end");
    if (version_ <= 12) exhausted.stack.pop_back();
    push(item);
}

void Machine::finish(std::string_view what, Term outcome) {
    step_.effect = terms_.make(Kind::Effect, {outcome}, 0, what);
    step_.continues = step_.may_raise = false;
}

bool Machine::jump(const Instruction& instruction) {
    using enum Opcode;
    const Opcode opcode = instruction.opcode;
    switch (opcode) {
        case POP_JUMP_IF_TRUE:
        case POP_JUMP_FORWARD_IF_TRUE:
        case POP_JUMP_BACKWARD_IF_TRUE:
        case JUMP_IF_TRUE_OR_POP:
            if (const auto condition = test_top()) jump_if(*condition, true, opcode == JUMP_IF_TRUE_OR_POP);
            break;
        case POP_JUMP_IF_FALSE:
        case POP_JUMP_FORWARD_IF_FALSE:
        case POP_JUMP_BACKWARD_IF_FALSE:
        case JUMP_IF_FALSE_OR_POP:
            if (const auto condition = test_top()) jump_if(*condition, false, opcode == JUMP_IF_FALSE_OR_POP);
            break;
        case POP_JUMP_IF_NONE:
        case POP_JUMP_FORWARD_IF_NONE:
        case POP_JUMP_BACKWARD_IF_NONE: jump_if(identity(peek(), terms_.none()), true); break;
        case POP_JUMP_IF_NOT_NONE:
        case POP_JUMP_FORWARD_IF_NOT_NONE:
        case POP_JUMP_BACKWARD_IF_NOT_NONE: jump_if(identity(peek(), terms_.none()), false); break;
        case TO_BOOL: push(truth(pop())); break;
        case UNARY_NOT: push(negation(version_ >= 13 ? pop() : truth(pop()))); break;
        case IS_OP: {
            const Items both = pop(2);
            const Term same = identity(both[0], both[1]);
            push(instruction.arg != 0 ? negation(same) : same);
            break;
        }
        case FOR_ITER: iterate(instruction); break;
        case RETURN_VALUE: finish("returns", pop()); break;
        case RETURN_CONST: finish("returns", load_constant(instruction.arg)); break;
        default:
            if (!is_goto(opcode)) return false;
            frame_.next = instruction.target;
    }
    return true;
}

// The frame as its handler would find it, if it has one here.
std::optional<Frame> Machine::unwound(Term exception) const {
    const Instruction& instruction = *step_.instruction;
    if (instruction.handler == kNoInstruction && frame_.blocks.empty()) return std::nullopt;
    terms_.spend(frame_.size());
    Frame frame = frame_;
    frame.keywords = frame.halfway = Terms::kNull;
    // Dynamo enters a `try` with a call's operands on the stack, so it may be shorter than the handler
    // expects.
    const auto cut = [&](std::size_t depth) { frame.stack.resize(std::min(depth, frame.stack.size())); };
    if (version_ >= 11) {
        cut(instruction.handler_depth);
        if (instruction.handler_lasti) frame.stack.push_back(terms_.none());
        frame.stack.push_back(exception);
        frame.next = instruction.handler;
        return frame;
    }
    for (; !frame.blocks.empty(); frame.blocks.pop_back()) {
        Block& block = frame.blocks.back();
        if (block.handler < 0) {
            if (frame.stack.size() < block.depth + 2) throw Unproven("the stack is too short");
            cut(block.depth + 2);
            frame.handling = frame.stack.back();
            continue;
        }
        cut(block.depth);
        block.depth = frame.stack.size();
        frame.stack.insert(frame.stack.end(),
                           {terms_.none(), frame.handling, terms_.none(), terms_.part(exception, kTraceback),
                            exception, terms_.part(exception, kClass)});
        frame.handling = exception;
        frame.next = std::exchange(block.handler, -1);
        return frame;
    }
    return std::nullopt;
}

void Machine::rethrow(Term exception) { frame_ = unwound(exception).value_or(leaving_with(exception)); }

// Calls `__exit__` with the exception.
void Machine::leave_with() {
    const Term exception = peek(version_ == 10 ? 2 : 1);
    const Term exit = peek(version_ == 10 ? 7 : (version_ >= 14 ? 5 : 4));
    push(call(exit, {terms_.part(exception, kClass), exception, terms_.part(exception, kTraceback)}));
}

bool Machine::handle(const Instruction& instruction) {
    using enum Opcode;
    const auto enter_block = [&] {
        frame_.blocks.push_back({instruction.target, static_cast<std::uint32_t>(frame_.stack.size())});
    };
    const auto leave_block = [&] {
        if (frame_.blocks.empty()) throw Unproven("a block is left that was never entered");
        frame_.blocks.pop_back();
    };
    const auto pop_exception = [&] {
        if (version_ >= 11) return pop_slot();
        pop_slot();
        const Term exception = pop_slot();
        pop_slot();
        return exception;
    };
    const auto matches = [&](Term exception, Term kind) {
        return terms_.make(Kind::Truth, {effect("matches the exception", {exception, kind})});
    };
    switch (instruction.opcode) {
        case SETUP_FINALLY: enter_block(); break;
        case POP_BLOCK: leave_block(); break;
        case SETUP_WITH:
        case BEFORE_WITH: {
            const Term entered = effect("enters", {pop()});
            push(terms_.part(entered, 0));
            if (version_ == 10) enter_block();
            push(terms_.part(entered, 1));
            break;
        }
        case LOAD_SPECIAL:
            push_callable(effect("finds a special method of", {pop()}, {}, instruction.arg), true);
            break;
        case WITH_EXCEPT_START: leave_with(); break;
        case PUSH_EXC_INFO: {
            const Term exception = pop();
            push(std::exchange(frame_.handling, exception));
            push(exception);
            break;
        }
        case POP_EXCEPT:
            if (version_ == 10) leave_block();
            frame_.handling = pop_exception();
            break;
        case CHECK_EXC_MATCH: {
            const Term kind = pop();
            push(matches(peek(), kind));
            break;
        }
        case JUMP_IF_NOT_EXC_MATCH:
            if (frame_.halfway == Terms::kNull) {
                const Items both = pop(2);
                frame_.halfway = matches(both[0], both[1]);
                run_again();
            } else {
                push(terms_.none());
                jump_if(std::exchange(frame_.halfway, Terms::kNull), false);
            }
            break;
        case RERAISE: rethrow(value(pop_exception())); break;
        case RAISE_VARARGS:
            effect("raises", pop(instruction.arg));
            step_.continues = false;
            break;
        default: return false;
    }
    return true;
}

}  // namespace dynascope::proving
