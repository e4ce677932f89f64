// Calls, however they are spelled, and the few that are known to be something else.
#include <algorithm>
#include <bit>

#include "prove/machine.h"

namespace dynascope::proving {

Term Machine::function(Term body) {
    Items parts(kFunctionParts, terms_.none());
    parts[kBody] = body;
    return make(Shape::Function, std::move(parts));
}

void Machine::set_part(Term function, std::uint32_t flag, Term part) {
    Object* object = open(function, Shape::Function);
    const auto index = static_cast<std::size_t>(std::countr_zero(flag)) + 1;
    if (object == nullptr || index >= kFunctionParts) throw Unproven("a function is made in an unknown way");
    object->items[index] = part;
}

// The text's names for what the bytecode does with an instruction.
std::optional<Term> Machine::call_builtin(Term callee, const Items& arguments, const Items& keywords) {
    if (!terms_.is(callee, Kind::Fixed)) return std::nullopt;
    const auto is = [&](std::string_view name, std::size_t count) {
        return arguments.size() == count && keywords.empty() && callee == assumed_.builtin(name);
    };
    const auto names_attribute = [&](std::string_view name, std::size_t count) {
        return is(name, count) && terms_.is(arguments[1], Kind::Str);
    };
    if (names_attribute("getattr", 2)) return load({Access::Attribute, arguments[0], arguments[1]});
    if (names_attribute("setattr", 3) || names_attribute("delattr", 2)) {
        store({Access::Attribute, arguments[0], arguments[1]},
              arguments.size() == 3 ? std::optional(arguments[2]) : std::nullopt);
        return terms_.none();
    }
    if (is("slice", 3)) return terms_.make(Kind::Slice, arguments);
    if (is("slice", 2)) return terms_.make(Kind::Slice, {arguments[0], arguments[1], terms_.none()});
    if (is("slice", 1)) return terms_.make(Kind::Slice, {terms_.none(), arguments[0], terms_.none()});
    if (is("frozenset", 0)) return terms_.frozen_set({});
    if (is("frozenset", 1)) {
        const Object* set = open(arguments[0], Shape::Set);
        const auto is_literal = [&](Term item) {
            return terms_.is_constant(item) || std::ranges::all_of(terms_[item].operands, [&](Term part) {
                       return terms_.is(item, Kind::Tuple) && terms_.is_constant(part);
                   });
        };
        if (set != nullptr && std::ranges::all_of(set->items, is_literal))
            return terms_.frozen_set(set->items);
    }
    if (is("globals", 0)) return terms_.fixed("globals()");
    if (is("__import__", 1) && arguments[0] == terms_.string("types")) return terms_.fixed("<types>");
    if (arguments.size() != 2 || arguments[1] != terms_.fixed("globals()") ||
        callee != assumed_.function_type())
        return std::nullopt;
    const Term made = function(arguments[0]);
    for (std::size_t index = 0; index < keywords.size(); index += 2) {
        const bool is_closure = keywords[index] == terms_.string("closure");
        if (!is_closure && keywords[index] != terms_.string("argdefs")) return std::nullopt;
        open(made, Shape::Function)->items[is_closure ? kClosure : kDefaults] = keywords[index + 1];
    }
    return made;
}

std::optional<Term> Machine::call_helper(Term callee, const Items& arguments) {
    const Node& node = terms_[callee];
    if (node.kind == Kind::Method && arguments.size() == 1 &&
        open(node.operands[0], Shape::List) != nullptr) {
        const Items more = node.text == "append" ? arguments : spread(arguments[0]);
        Items& items = open(node.operands[0], Shape::List)->items;
        items.insert(items.end(), more.begin(), more.end());
        return terms_.none();
    }
    if (node.kind == Kind::Method && node.text == "update" && arguments.size() == 1) {
        Object* target = open(node.operands[0], Shape::Dict);
        const Object* source = open(arguments[0], Shape::Dict);
        if (target == nullptr || source == nullptr || target == source) return std::nullopt;
        terms_.spend(source->items.size());
        target->items.insert(target->items.end(), source->items.begin(), source->items.end());
        return terms_.none();
    }
    const auto is_cell = [&](Term term) {
        return terms_.is(term, Kind::Cell) || open(term, Shape::Cell) != nullptr;
    };
    if (assumed_.is_resume(callee) && arguments.size() == 1 && terms_.is(arguments[0], Kind::Tuple)) {
        const Operands cells = terms_[arguments[0]].operands;
        if (cells.empty() || !std::ranges::all_of(cells, is_cell)) return std::nullopt;
        const Term made = function(callee);
        open(made, Shape::Function)->items[kClosure] = arguments[0];
        return made;
    }
    if (arguments.size() == 1 && assumed_.is_type(callee) && !terms_[arguments[0]].holds_objects)
        return assumed_.type_of(arguments[0], is_dynamos());

    const Helper helper = assumed_.helper(callee);
    if (helper == Helper::ProfilerMark) return terms_.fixed("<the profiler's mark>");
    if (helper == Helper::None || arguments.empty() || terms_[arguments[0]].holds_objects)
        return std::nullopt;
    if (helper == Helper::TensorMethod) {
        const Term name = terms_.string(assumed_.tensor_method(callee));
        return call(assumed_.settle({Access::Attribute, arguments[0], name}),
                    {arguments.begin() + 1, arguments.end()});
    }
    const bool deletes = helper == Helper::DeleteInDict;
    if (arguments.size() != (deletes ? 2 : 3) || !terms_.is(arguments[1], Kind::Str)) return std::nullopt;
    Place place{Access::Attribute, arguments[0], arguments[1]};
    const std::optional<StoreForm> form = assumed_.store_form(place.owner, place.key);
    if (form == StoreForm::DictItem && helper != Helper::Set) {
        place.access = Access::Item;
        place.owner = assumed_.settle({Access::Attribute, place.owner, terms_.string("__dict__")});
    } else if (form != StoreForm::Attribute) {
        if (helper != Helper::Set) place.access = Access::Item;  // It goes round any setter.
        Items operands = arguments;
        operands.insert(operands.begin(), callee);
        return effect("calls", std::move(operands),
                      program_.is_original ? assumed_.store(here_, place) : Change(), -1);
    }
    store(place, deletes ? std::nullopt : std::optional(arguments[2]));
    return terms_.none();
}

// A literal with each of its containers as a value, so that two spellings of it are one term.
Term Machine::frozen(Term literal, int depth) {
    const Node& node = terms_[literal];
    if (!node.holds_objects || depth == 0) return literal;
    const Object* object = heap_.find(terms_, literal);
    if (object == nullptr && node.kind != Kind::Tuple) return literal;
    Items items = object != nullptr ? object->items : Items(node.operands.begin(), node.operands.end());
    const std::int64_t shape = object != nullptr ? 1 + static_cast<std::int64_t>(object->shape) : 0;
    for (Term& item : items) item = frozen(item, depth - 1);
    return terms_.make(Kind::Tuple, items, shape);
}

std::optional<Term> Machine::call_spelling(Term callee, const Items& arguments, const Items& keywords) {
    constexpr int kDeepestLiteral = 4;
    if (!is_spelling_ && !assumed_.is_allowed(callee)) return std::nullopt;
    const Term spelled =
        terms_.make(Kind::Spelled, {callee, frozen(terms_.make(Kind::Tuple, arguments), kDeepestLiteral),
                                    frozen(terms_.make(Kind::Tuple, keywords), kDeepestLiteral)});
    if (is_spelling_) {
        assumed_.allow_call(callee);
        assumed_.allow_call(spelled);
    }
    return assumed_.is_allowed(spelled) ? std::optional(spelled) : std::nullopt;
}

// `keywords` has names and values in turn.
Term Machine::call(Term callee, Items arguments, Items keywords) {
    for (Items* items : {&arguments, &keywords}) {
        for (Term& item : *items) item = heap_.current(terms_, item);
    }
    if (std::ranges::none_of(arguments, [&](Term item) { return terms_.is(item, Kind::Spread); })) {
        std::optional<Term> known = call_builtin(callee, arguments, keywords);
        if (!known && keywords.empty()) known = call_helper(callee, arguments);
        if (!known) known = call_spelling(callee, arguments, keywords);
        if (known) return *known;
    }
    const Change change =
        program_.is_original ? assumed_.call(here_, callee, arguments, outcomes_.result) : Change();
    const std::int64_t positional = std::ssize(arguments);
    arguments.insert(arguments.begin(), callee);
    arguments.insert(arguments.end(), keywords.begin(), keywords.end());
    return effect("calls", std::move(arguments), change, positional);
}

void Machine::call_from_stack(std::size_t count, Term names, bool has_self_slot) {
    std::size_t values = count + 1;
    if (has_self_slot) {  // A value there is the first argument.
        slot(count + 2);
        const auto self = frame_.stack.end() - static_cast<std::ptrdiff_t>(count + (version_ >= 13 ? 1 : 2));
        if (*self == Terms::kNull) {
            frame_.stack.erase(self);
        } else {
            ++values;
        }
    }
    Items arguments = pop(values - 1);
    const Term callee = pop();
    const std::optional<Items> keys = names == Terms::kNull ? Items() : exact_contents(names);
    if (!keys || keys->size() > count) throw Unproven("a call's keywords are not known");
    const std::size_t positional = arguments.size() - keys->size();
    Items keywords;
    for (std::size_t index = 0; index < keys->size(); ++index)
        keywords.insert(keywords.end(), {(*keys)[index], arguments[positional + index]});
    arguments.resize(positional);
    push(call(callee, std::move(arguments), std::move(keywords)));
}

// The mapping is copied and the sequence unpacked, each in a step of its own, unless they are known.
void Machine::call_unpacked(const Instruction& instruction) {
    const bool has_slot = version_ >= 14 || (instruction.arg & 1) != 0;
    Items keywords;
    if (has_slot && slot(1) != Terms::kNull) {
        const Object* known = open(peek(), Shape::Dict);
        if (known == nullptr) {
            const Term copy = effect("copies the mapping", {pop()});
            push(make(Shape::Dict, {terms_.make(Kind::Spread, {copy}), terms_.none()}));
            return run_again();
        }
        keywords = known->items;
    }
    const std::size_t depth = has_slot ? 2 : 1;
    Items arguments = spread(peek(depth));
    if (has_stepped()) {
        slot(depth) = terms_.make(Kind::Tuple, arguments);
        return run_again();
    }
    frame_.stack.resize(frame_.stack.size() - depth);
    if (version_ >= 13 && pop_slot() != Terms::kNull) throw Unproven("a call has no NULL");
    const Term callee = pop();
    if ((version_ == 11 || version_ == 12) && pop_slot() != Terms::kNull)
        throw Unproven("a call has no NULL");
    push(call(callee, std::move(arguments), std::move(keywords)));
}

bool Machine::invoke(const Instruction& instruction) {
    using enum Opcode;
    const std::uint32_t arg = instruction.arg;
    switch (instruction.opcode) {
        case KW_NAMES: frame_.keywords = load_constant(arg); break;
        case CALL:
        case CALL_METHOD: call_from_stack(arg, std::exchange(frame_.keywords, Terms::kNull), true); break;
        case CALL_KW: call_from_stack(arg, pop(), true); break;
        case CALL_FUNCTION: call_from_stack(arg, Terms::kNull, false); break;
        case CALL_FUNCTION_KW: call_from_stack(arg, pop(), false); break;
        case CALL_FUNCTION_EX: call_unpacked(instruction); break;
        case GET_ITER: push(call(assumed_.builtin("iter"), pop(1))); break;
        case MAKE_FUNCTION: {
            if (version_ == 10) pop();  // its qualified name
            const Term made = function(pop());
            for (std::uint32_t flag = 8; flag != 0; flag >>= 1) {
                if ((arg & flag) != 0) set_part(made, flag, pop());
            }
            push(made);
            break;
        }
        case SET_FUNCTION_ATTRIBUTE: {
            const Items both = pop(2);
            set_part(both[1], arg, both[0]);
            push(both[1]);
            break;
        }
        default: return false;
    }
    return true;
}

}  // namespace dynascope::proving
