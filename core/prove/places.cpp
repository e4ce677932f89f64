// Reading and writing globals, cells, attributes and items.
#include "prove/machine.h"

namespace dynascope::proving {
namespace {

constexpr std::uint32_t kSubscript = 26;  // BINARY_OP's argument, from 3.14

}  // namespace

Term Machine::slice_of_top(std::size_t count) {
    Items limits = pop(count);
    limits.resize(3, terms_.none());
    return terms_.make(Kind::Slice, limits);
}

// What can be read from a value whose whole content is known.
std::optional<Term> Machine::part_of_own(Place place) {
    const Node& owner = terms_[place.owner];
    const Node& key = terms_[place.key];
    const Object* object = heap_.find(terms_, place.owner);
    if (place.access == Access::Cell) {
        if (object == nullptr || object->shape != Shape::Cell) return std::nullopt;
        return bound(object->items[0]);
    }
    if (place.access == Access::Item) {
        if (owner.kind == Kind::Constants && key.kind == Kind::Int) return assumed_.constant(key.number);
        if (place.owner == terms_.fixed("__builtins__") && key.kind == Kind::Str)
            return assumed_.builtin(key.text);
        return item_of(place.owner, place.key);
    }
    if (place.access != Access::Attribute) return std::nullopt;
    if (place.owner == terms_.fixed("<types>") && key.text == "FunctionType") return assumed_.function_type();
    if (object == nullptr) return std::nullopt;
    if (object->shape == Shape::Function && key.text == "__closure__") return object->items[kClosure];
    if (object->shape == Shape::Function && key.text == "__builtins__") return terms_.fixed("__builtins__");
    if ((object->shape == Shape::List && (key.text == "extend" || key.text == "append")) ||
        (object->shape == Shape::Dict && (key.text == "items" || key.text == "update"))) {
        return terms_.make(Kind::Method, {place.owner}, 0, key.text);
    }
    return std::nullopt;
}

Term Machine::load(Place place) {
    if (const auto part = part_of_own(place)) return *part;
    if (const auto fixed = assumed_.fixed(place, program_.is_original)) return *fixed;
    if (is_spelling_) return assumed_.take_as_fixed(place);
    if (!terms_[place.owner].holds_objects && !terms_[place.key].holds_objects) {
        if (const auto known = assumed_.read(place, memory_, is_dynamos())) return *known;
    }
    switch (place.access) {
        case Access::Global: return effect("reads the global", {place.key}, {Change::Nothing});
        case Access::Cell: return effect("reads the cell", {place.owner}, {Change::Nothing});
        case Access::Attribute:
            return effect("reads the attribute", {place.owner, place.key}, quiet_if_dynamos());
        case Access::Item: break;
    }
    return effect("reads the item", {place.owner, place.key}, quiet_if_dynamos());
}

// Without a value, it deletes.
void Machine::store(Place place, std::optional<Term> stored) {
    if (place.access == Access::Item && edit_list(place.owner, place.key, stored)) return;
    if (place.access == Access::Cell) {
        if (Object* cell = open(place.owner, Shape::Cell)) {
            if (!stored) bound(cell->items[0]);
            cell->items[0] = stored.value_or(Terms::kNull);
            return;
        }
        if (stored && stored == assumed_.read(place, memory_, false)) return;
    }
    if (program_.is_original && assumed_.fixed(place, true))
        throw Unproven("the frame rebinds what the facts say is never rebound");
    constexpr std::string_view kStores[] = {"sets the global", "sets the cell", "sets the attribute",
                                            "sets the item"};
    constexpr std::string_view kDeletes[] = {"deletes the global", "deletes the cell",
                                             "deletes the attribute", "deletes the item"};
    Items operands;
    for (const Term operand : {place.owner, place.key, stored.value_or(Terms::kNull)}) {
        if (operand != Terms::kNull) operands.push_back(operand);
    }
    effect((stored ? kStores : kDeletes)[static_cast<std::size_t>(place.access)], std::move(operands),
           program_.is_original ? assumed_.store(here_, place) : Change());
}

// A method is taken to be bound, so the slot for its `self` is always NULL.
void Machine::push_callable(Term callable, bool with_null) {
    if (with_null && version_ < 13) push(Terms::kNull);
    push(callable);
    if (with_null && version_ >= 13) push(Terms::kNull);
}

void Machine::load_super_attribute(const Instruction& instruction) {
    if (frame_.halfway == Terms::kNull) {
        const Items operands = pop(3);
        frame_.halfway = call(operands[0], {operands[1], operands[2]});
        return run_again();
    }
    const Term proxy = std::exchange(frame_.halfway, Terms::kNull);
    push_callable(load({Access::Attribute, proxy, terms_.string(program_.name(instruction))}),
                  (instruction.arg & 1) != 0);
}

bool Machine::access(const Instruction& instruction) {
    using enum Opcode;
    const bool is_flagged = (instruction.arg & 1) != 0;
    const auto name = [&] { return terms_.string(program_.name(instruction)); };
    const auto global = [&] { return Place{Access::Global, Terms::kNull, name()}; };
    const auto cell = [&] { return Place{Access::Cell, value(variable(instruction.arg))}; };
    const auto attribute = [&] { return Place{Access::Attribute, pop(), name()}; };
    const auto item = [&](Term key) { return Place{Access::Item, pop(), key}; };
    const auto assign = [&](Place place) { store(place, pop()); };
    switch (instruction.opcode) {
        case LOAD_GLOBAL: push_callable(load(global()), version_ >= 11 && is_flagged); break;
        case STORE_GLOBAL: assign(global()); break;
        case DELETE_GLOBAL: store(global(), std::nullopt); break;
        case LOAD_DEREF: push(load(cell())); break;
        case STORE_DEREF: assign(cell()); break;
        case DELETE_DEREF: store(cell(), std::nullopt); break;
        case LOAD_ATTR: push_callable(load(attribute()), version_ >= 12 && is_flagged); break;
        case LOAD_METHOD: push_callable(load(attribute()), true); break;
        case LOAD_SUPER_ATTR: load_super_attribute(instruction); break;
        case STORE_ATTR: assign(attribute()); break;
        case DELETE_ATTR: store(attribute(), std::nullopt); break;
        case BINARY_OP:
            if (instruction.arg != kSubscript) return false;
            [[fallthrough]];
        case BINARY_SUBSCR: push(load(item(pop()))); break;
        case STORE_SUBSCR: assign(item(pop())); break;
        case DELETE_SUBSCR: store(item(pop()), std::nullopt); break;
        case BINARY_SLICE: push(load(item(slice_of_top(2)))); break;
        case STORE_SLICE: assign(item(slice_of_top(2))); break;
        default: return false;
    }
    return true;
}

}  // namespace dynascope::proving
