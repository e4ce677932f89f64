// The machine's loop, its stack and its local variables.
#include "prove/machine.h"

#include <algorithm>

namespace dynascope::proving {

Frame first_frame(const Program& program, Operands arguments, Terms& terms, Heap& heap,
                  Assumptions& assumed) {
    Frame frame;
    for (const Variable& variable : program.code.variables) {
        const std::size_t index = frame.variables.size();
        Term value = index < arguments.size() ? arguments[index] : Terms::kNull;
        if (variable.free) {
            value = terms.make(Kind::Cell, {}, -1, variable.name);
            assumed.name_variable(value, variable.name);
        } else if (variable.cell && program.code.version == 10) {
            value = heap.allocate(terms, Shape::Cell, {value});
        }
        frame.variables.push_back(value);
    }
    return frame;
}

Frame leaving_with(Term exception) { return {.next = Frame::kLeaving, .stack = {exception}}; }

Step Machine::run(Outcomes outcomes) {
    constexpr std::size_t kCostOfInstruction = 4;
    outcomes_ = outcomes;
    for (std::size_t count = 0; !has_stepped(); ++count) {
        terms_.spend(kCostOfInstruction);
        if (count > 2 * program_.instructions.size()) throw Unproven("a loop goes round without any effect");
        if (frame_.next == Frame::kLeaving) {
            finish("passes on the exception", pop());
            break;
        }
        if (frame_.next >= std::ssize(program_.instructions)) throw Unproven("control runs off the end");
        here_ = frame_.next++;
        step_.instruction = &program_.instructions[here_];
        step_.passed_join |= program_.is_join[here_];
        execute(*step_.instruction);
    }
    return std::move(step_);
}

Term Machine::evaluate_spelling() {
    is_spelling_ = true;
    const Node& last = terms_[run({}).effect];
    if (last.text != "returns" || terms_[last.operands[0]].holds_objects)
        throw Unproven("a spelling is not a constant");
    return last.operands[0];
}

void Machine::execute(const Instruction& instruction) {
    if (shuffle(instruction) || use_variable(instruction) || access(instruction) || build(instruction) ||
        invoke(instruction) || jump(instruction) || handle(instruction) || operate(instruction)) {
        return;
    }
    throw Unproven("the checker does not know " + std::string(opcode_name(instruction.opcode)));
}

// The instruction goes on after this with `outcomes_.result`, so it must have no other effect.
Term Machine::effect(std::string_view what, Items operands, Change change, std::int64_t number) {
    if (has_stepped()) throw Unproven("an instruction has two effects at once");
    step_.effect = terms_.make(Kind::Effect, operands, number, what);
    step_.change = change;
    step_.caught = unwound(outcomes_.exception);
    return outcomes_.result;
}

Term& Machine::slot(std::size_t depth) {
    if (depth == 0 || depth > frame_.stack.size()) throw Unproven("the stack is too short");
    return frame_.stack[frame_.stack.size() - depth];
}

Term& Machine::variable(std::uint32_t index) {
    if (index >= frame_.variables.size()) throw Unproven("a variable's index is out of range");
    return frame_.variables[index];
}

Term Machine::value(Term held) {
    if (held == Terms::kNull || terms_.is(held, Kind::MaybeNull)) throw Unproven("an operand is no value");
    return heap_.current(terms_, held);
}

Term Machine::pop_slot() {
    const Term top = slot(1);
    frame_.stack.pop_back();
    return top;
}

Machine::Items Machine::pop(std::size_t count) {
    if (count > frame_.stack.size()) throw Unproven("the stack is too short");
    Items items(frame_.stack.end() - static_cast<std::ptrdiff_t>(count), frame_.stack.end());
    frame_.stack.resize(frame_.stack.size() - count);
    for (Term& item : items) item = value(item);
    return items;
}

// Using a variable that may be unbound is an effect, since it may raise.
Term Machine::bound(Term held) {
    if (held != Terms::kNull && !terms_.is(held, Kind::MaybeNull)) return held;
    effect("uses a variable that may be unbound", {held}, {Change::Nothing});
    step_.continues = held != Terms::kNull;
    return terms_.part(held, 0);
}

Term Machine::load_constant(std::uint32_t index) {
    if (program_.is_original) return assumed_.constant(index);
    if (index >= program_.code.constants.size()) throw Unproven("a constant's index is out of range");
    return terms_.constant(*program_.code.constants[index]);
}

bool Machine::shuffle(const Instruction& instruction) {
    using enum Opcode;
    const auto rotate = [&](std::size_t depth) {
        terms_.spend(depth);
        std::rotate(&slot(depth), &slot(1), &slot(1) + 1);
    };
    switch (instruction.opcode) {
        case NOP:
        case RESUME:
        case NOT_TAKEN:
        case PRECALL:
        case COPY_FREE_VARS: break;
        case POP_TOP:
        case POP_ITER: pop_slot(); break;
        case PUSH_NULL: push(Terms::kNull); break;
        case COPY: push(slot(instruction.arg)); break;
        case DUP_TOP: push(slot(1)); break;
        case DUP_TOP_TWO:
            push(slot(2));
            push(slot(2));
            break;
        case SWAP: std::swap(slot(1), slot(instruction.arg)); break;
        case ROT_TWO: rotate(2); break;
        case ROT_THREE: rotate(3); break;
        case ROT_FOUR: rotate(4); break;
        case ROT_N: rotate(instruction.arg); break;
        default: return false;
    }
    return true;
}

bool Machine::use_variable(const Instruction& instruction) {
    using enum Opcode;
    const std::uint32_t arg = instruction.arg;
    const auto assign = [&](std::uint32_t index) { variable(index) = pop_slot(); };
    switch (instruction.opcode) {
        case LOAD_FAST:
        case LOAD_FAST_BORROW:
        case LOAD_FAST_CHECK:
        case LOAD_CLOSURE: push(variable(arg) = bound(variable(arg))); break;
        case LOAD_FAST_LOAD_FAST:
        case LOAD_FAST_BORROW_LOAD_FAST_BORROW:
            push(value(variable(arg >> 4)));
            push(value(variable(arg & 15)));
            break;
        case STORE_FAST: assign(arg); break;
        case STORE_FAST_LOAD_FAST:
            assign(arg >> 4);
            push(value(variable(arg & 15)));
            break;
        case STORE_FAST_STORE_FAST:
            assign(arg >> 4);
            assign(arg & 15);
            break;
        case DELETE_FAST:
            bound(variable(arg));
            variable(arg) = Terms::kNull;
            break;
        case LOAD_FAST_AND_CLEAR: push(std::exchange(variable(arg), Terms::kNull)); break;
        case MAKE_CELL: variable(arg) = make(Shape::Cell, {variable(arg)}); break;
        case LOAD_CONST: push(load_constant(arg)); break;
        case LOAD_SMALL_INT: push(terms_.integer(arg)); break;
        case LOAD_ASSERTION_ERROR: push(assumed_.builtin("AssertionError")); break;
        case LOAD_BUILD_CLASS: push(assumed_.builtin("__build_class__")); break;
        case LOAD_COMMON_CONSTANT: {
            constexpr std::string_view kNames[] = {"AssertionError", "NotImplementedError", "tuple", "all",
                                                   "any"};
            if (arg >= std::size(kNames)) return false;
            push(assumed_.builtin(kNames[arg]));
            break;
        }
        default: return false;
    }
    return true;
}

}  // namespace dynascope::proving
