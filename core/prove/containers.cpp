// Tuples, and the lists, sets and dicts that no other code has seen yet.
#include <algorithm>
#include <unordered_set>

#include "prove/machine.h"

namespace dynascope::proving {
namespace {

constexpr std::uint32_t kListToTuple = 6;  // an intrinsic

struct Range {
    std::ptrdiff_t start = 0;
    std::ptrdiff_t stop = 0;
};

// The items that a constant index or slice selects.
std::optional<Range> selection(Terms& terms, Term key, std::ptrdiff_t size) {
    const Node& node = terms[key];
    if (node.kind == Kind::Int) {
        if (node.number < -size || node.number >= size) return std::nullopt;
        const std::ptrdiff_t index = node.number < 0 ? node.number + size : node.number;
        return Range{index, index + 1};
    }
    if (node.kind != Kind::Slice || node.operands.size() != 3 || node.operands[2] != terms.none())
        return std::nullopt;
    std::ptrdiff_t limits[] = {0, size};
    for (std::size_t side = 0; side < 2; ++side) {
        if (node.operands[side] == terms.none()) continue;
        const Node& limit = terms[node.operands[side]];
        if (limit.kind != Kind::Int) return std::nullopt;
        limits[side] =
            std::clamp<std::int64_t>(limit.number < 0 ? limit.number + size : limit.number, 0, size);
    }
    return Range{limits[0], std::max(limits[0], limits[1])};
}

}  // namespace

// Some of them may be Spread.
std::optional<Machine::Items> Machine::contents(Term sequence) {
    std::optional<Items> items;
    if (const Object* list = open(sequence, Shape::List)) {
        items = list->items;
    } else if (terms_.is(sequence, Kind::Tuple)) {
        items.emplace(terms_[sequence].operands.begin(), terms_[sequence].operands.end());
    } else if (assumed_.is_arguments(sequence)) {
        items = {terms_.make(Kind::Spread, {sequence})};
    } else if (const auto length = assumed_.length(sequence)) {
        items.emplace();
        while (items->size() < *length) items->push_back(terms_.part(sequence, std::ssize(*items)));
    }
    if (items) terms_.spend(items->size() / 4);
    return items;
}

std::optional<Machine::Items> Machine::exact_contents(Term sequence) {
    std::optional<Items> items = contents(sequence);
    if (items && std::ranges::any_of(*items, [&](Term item) { return terms_.is(item, Kind::Spread); }))
        return std::nullopt;
    return items;
}

Machine::Items Machine::spread(Term iterable) {
    if (std::optional<Items> items = contents(iterable)) return std::move(*items);
    return {terms_.make(Kind::Spread, {effect("unpacks all of", {iterable}, quiet_if_dynamos())})};
}

// The container may have escaped where a loop fills it.
void Machine::add_to(Shape shape, std::uint32_t depth, Items items) {
    const Term container = peek(depth);
    if (Object* object = open(container, shape)) {
        object->items.insert(object->items.end(), items.begin(), items.end());
        return;
    }
    items.insert(items.begin(), container);
    effect("adds to", std::move(items), {}, static_cast<std::int64_t>(shape));
}

bool Machine::has_distinct_names(const Items& first, const Items& second) const {
    terms_.spend(first.size() + second.size());
    std::unordered_set<Term> names;
    for (const Items* pairs : {&first, &second}) {
        for (std::size_t index = 0; index < pairs->size(); index += 2) {
            if (!terms_.is((*pairs)[index], Kind::Str) || !names.insert((*pairs)[index]).second) return false;
        }
    }
    return true;
}

void Machine::merge(std::uint32_t depth, bool refuses_repeats) {
    const Term source = pop();
    const Object* known = open(source, Shape::Dict);
    const Object* target = open(peek(depth), Shape::Dict);
    const bool is_first = target != nullptr && target->items.empty();
    if (target != nullptr && known != nullptr &&
        (!refuses_repeats || is_first || has_distinct_names(target->items, known->items))) {
        terms_.spend(known->items.size());
        return add_to(Shape::Dict, depth, known->items);
    }
    if (is_first) {
        const Term copy = effect("copies the mapping", {source});
        return add_to(Shape::Dict, depth, {terms_.make(Kind::Spread, {copy}), terms_.none()});
    }
    effect("merges", {peek(depth), source}, {}, refuses_repeats ? 1 : 0);
}

// `after` is how many targets follow a starred one.
void Machine::unpack(std::size_t before, std::optional<std::size_t> after) {
    const Term sequence = pop();
    const std::size_t fixed = before + after.value_or(0);
    terms_.spend(fixed);
    if (is_dynamos() && !after && assumed_.is_results(sequence) && !assumed_.length(sequence))
        assumed_.note_length(sequence, before);
    std::optional<Items> items = exact_contents(sequence);
    if (!items || (after ? items->size() < fixed : items->size() != fixed)) {
        const Term result = effect(
            "unpacks", {sequence, terms_.integer(before), after ? terms_.integer(*after) : terms_.none()},
            quiet_if_dynamos());
        items.emplace();
        while (items->size() < fixed + (after ? 1 : 0))
            items->push_back(terms_.part(result, std::ssize(*items)));
    } else if (after) {
        const auto first = items->begin() + static_cast<std::ptrdiff_t>(before);
        const auto last = items->end() - static_cast<std::ptrdiff_t>(*after);
        const Term rest = make(Shape::List, {first, last});
        items->insert(items->erase(first, last), rest);
    }
    frame_.stack.insert(frame_.stack.end(), items->rbegin(), items->rend());
}

std::optional<Term> Machine::item_of(Term sequence, Term key) {
    const Node& index = terms_[key];
    if (const auto length = assumed_.length(sequence)) {
        if (index.kind != Kind::Int || index.number < 0 || std::cmp_greater_equal(index.number, *length))
            return std::nullopt;
        return terms_.part(sequence, index.number);
    }
    const std::optional<Items> items = exact_contents(sequence);
    const std::optional<Range> range = items ? selection(terms_, key, std::ssize(*items)) : std::nullopt;
    if (!items || !range) return std::nullopt;
    if (index.kind == Kind::Int) return (*items)[range->start];
    Items selected(items->begin() + range->start, items->begin() + range->stop);
    return terms_.is(sequence, Kind::Tuple) ? terms_.make(Kind::Tuple, selected)
                                            : make(Shape::List, std::move(selected));
}

bool Machine::edit_list(Term list, Term key, std::optional<Term> stored) {
    if (open(list, Shape::List) == nullptr || !exact_contents(list)) return false;
    Items& items = open(list, Shape::List)->items;
    const std::optional<Range> range = selection(terms_, key, std::ssize(items));
    std::optional<Items> added = Items();
    if (stored) added = terms_.is(key, Kind::Int) ? Items{*stored} : contents(*stored);
    if (!range || !added) return false;
    items.insert(items.erase(items.begin() + range->start, items.begin() + range->stop), added->begin(),
                 added->end());
    return true;
}

bool Machine::build(const Instruction& instruction) {
    using enum Opcode;
    const std::uint32_t arg = instruction.arg;
    switch (instruction.opcode) {
        case BUILD_TUPLE: push(terms_.make(Kind::Tuple, pop(arg))); break;
        case BUILD_LIST: push(make(Shape::List, pop(arg))); break;
        case BUILD_SET: push(make(Shape::Set, pop(arg))); break;
        case BUILD_MAP: push(make(Shape::Dict, pop(std::size_t{2} * arg))); break;
        case BUILD_SLICE: push(slice_of_top(arg == 3 ? 3 : 2)); break;
        case BUILD_CONST_KEY_MAP: {
            const std::optional<Items> keys = exact_contents(pop());
            if (!keys || keys->size() != arg) throw Unproven("a dict's keys are not known");
            Items pairs;
            for (const Term item : pop(arg)) pairs.insert(pairs.end(), {(*keys)[pairs.size() / 2], item});
            push(make(Shape::Dict, std::move(pairs)));
            break;
        }
        case LIST_APPEND: add_to(Shape::List, arg, pop(1)); break;
        case SET_ADD: add_to(Shape::Set, arg, pop(1)); break;
        case MAP_ADD: add_to(Shape::Dict, arg, pop(2)); break;
        case LIST_EXTEND:
        case SET_UPDATE: {
            const Shape shape = instruction.opcode == LIST_EXTEND ? Shape::List : Shape::Set;
            const Term more = pop();
            const Operands members = terms_[more].operands;
            if (open(peek(arg), shape) == nullptr) {
                effect("extends", {peek(arg), more}, {}, static_cast<std::int64_t>(shape));
            } else if (shape == Shape::Set && terms_.is(more, Kind::FrozenSet)) {
                terms_.spend(members.size());
                add_to(shape, arg, {members.begin(), members.end()});
            } else {
                add_to(shape, arg, spread(more));
            }
            break;
        }
        case DICT_UPDATE: merge(arg, false); break;
        case DICT_MERGE: merge(arg, true); break;
        case CALL_INTRINSIC_1:
            if (arg != kListToTuple) return false;
            [[fallthrough]];
        case LIST_TO_TUPLE: push(terms_.make(Kind::Tuple, spread(pop()))); break;
        case UNPACK_SEQUENCE: unpack(arg, std::nullopt); break;
        case UNPACK_EX: unpack(arg & 255, arg >> 8); break;
        default: return false;
    }
    return true;
}

}  // namespace dynascope::proving
