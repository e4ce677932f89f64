#include "prove/joins.h"

#include <algorithm>
#include <functional>

namespace dynascope::proving {
namespace {

std::vector<Term*> slots_of(Frame& frame) {
    std::vector<Term*> slots;
    slots.reserve(frame.size() + 3);
    for (Term& term : frame.variables) slots.push_back(&term);
    for (Term& term : frame.stack) slots.push_back(&term);
    slots.insert(slots.end(), {&frame.handling, &frame.keywords, &frame.halfway});
    return slots;
}

// States with the same key have slots that correspond.
std::vector<std::int64_t> key_of(const State& state) {
    std::vector<std::int64_t> key;
    for (const Frame* frame : {&state.original, &state.text}) {
        key.insert(key.end(),
                   {frame->next, std::ssize(frame->stack), std::ssize(frame->blocks),
                    frame->halfway == Terms::kNull ? 0 : 1, static_cast<std::int64_t>(frame->keywords)});
        for (const Block& block : frame->blocks) key.insert(key.end(), {block.handler, block.depth});
    }
    return key;
}

// Adds the objects that the term names, but not those within them.
void collect_objects(Terms& terms, Term term, std::vector<Term>& objects) {
    terms.spend(1);
    const Node& node = terms[term];
    if (node.kind == Kind::Object) objects.push_back(term);
    if (!node.holds_objects) return;
    for (const Term operand : node.operands) collect_objects(terms, operand, objects);
}

void bring_up_to_date(Terms& terms, State& state) {
    terms.spend(state.size());
    for (Frame* frame : {&state.original, &state.text}) {
        for (Term* slot : slots_of(*frame)) *slot = state.heap.current(terms, *slot);
    }
    for (Object& object : state.heap.objects) {
        if (object.escaped != Terms::kNull) object.items.clear();
        for (Term& item : object.items) item = state.heap.current(terms, item);
    }
}

// The objects, in either heap, that the two frames do not hold alike.
std::vector<Term> changed_objects(Terms& terms, State& a, State& b, Frame State::* side) {
    std::vector<Term> changed;
    std::vector<Term> shared;
    const std::vector<Term*> others = slots_of(b.*side);
    for (std::size_t index = 0; const Term* slot : slots_of(a.*side)) {
        const Term other = *others[index++];
        collect_objects(terms, *slot, *slot == other ? shared : changed);
        if (*slot != other) collect_objects(terms, other, changed);
    }
    std::unordered_set<Term> seen;
    while (!shared.empty()) {
        const Term object = shared.back();
        shared.pop_back();
        if (!seen.insert(object).second) continue;
        const Object& contents = *a.heap.find(terms, object);
        if (contents != *b.heap.find(terms, object)) {
            changed.push_back(object);
            continue;
        }
        for (const Term item : contents.items) collect_objects(terms, item, shared);
    }
    std::ranges::sort(changed, {}, [&](Term object) { return terms[object].number; });
    changed.erase(std::ranges::unique(changed).begin(), changed.end());
    return changed;
}

// Those of the objects that the frame can reach in this state. Another state's may have the same numbers.
std::vector<Term> reachable(Terms& terms, State& state, Frame& frame, std::vector<Term> objects) {
    std::vector<Term> waiting;
    for (const Term* slot : slots_of(frame)) collect_objects(terms, *slot, waiting);
    std::unordered_set<Term> seen;
    while (!waiting.empty()) {
        const Term object = waiting.back();
        waiting.pop_back();
        if (!seen.insert(object).second) continue;
        for (const Term item : state.heap.find(terms, object)->items) collect_objects(terms, item, waiting);
    }
    std::erase_if(objects, [&](Term object) { return !seen.contains(object); });
    return objects;
}

}  // namespace

// Lets the objects escape, in pairs where it can. Any pairing is sound, and a wrong one fails later.
void Joins::hide(State& state, const std::vector<Term>& of_original, const std::vector<Term>& of_text) {
    const auto is_open = [&](Term object) { return state.heap.find(terms_, object) != nullptr; };
    const auto pair_up = [&](Term a, Term b) {
        if (is_open(a) && is_open(b)) matcher_.match(state.heap, a, b);
    };
    for (std::size_t a = 0; a < original_.code.variables.size(); ++a) {
        if (std::ranges::find(of_original, state.original.variables[a]) == of_original.end()) continue;
        terms_.spend(text_.code.variables.size());
        for (std::size_t b = 0; b < text_.code.variables.size(); ++b) {
            if (original_.code.variables[a].name == text_.code.variables[b].name)
                pair_up(state.original.variables[a], state.text.variables[b]);
        }
    }
    terms_.spend(of_original.size() * of_text.size());
    for (const Term a : of_original) {
        for (const Term b : of_text) pair_up(a, b);
    }
    std::vector<Term> single = of_original;
    single.insert(single.end(), of_text.begin(), of_text.end());
    while (!single.empty()) {
        Object* object = state.heap.find(terms_, single.back());
        single.pop_back();
        if (object == nullptr) continue;
        object->escaped = terms_.fresh("<an object of this program's alone>");
        for (const Term item : object->items) collect_objects(terms_, item, single);
    }
    bring_up_to_date(terms_, state);
}

// Afterwards the two states differ only in slots that hold no object. True if `known` had to change for that.
bool Joins::hide_changed_objects(State& known, State& state) {
    bool has_changed = false;
    while (true) {
        const std::vector<Term> of_original = changed_objects(terms_, known, state, &State::original);
        const std::vector<Term> of_text = changed_objects(terms_, known, state, &State::text);
        if (of_original.empty() && of_text.empty()) return has_changed;
        for (State* each : {&known, &state}) {
            const std::vector<Term> a = reachable(terms_, *each, each->original, of_original);
            const std::vector<Term> b = reachable(terms_, *each, each->text, of_text);
            has_changed |= each == &known && !(a.empty() && b.empty());
            hide(*each, a, b);
        }
    }
}

// Slots that differ get a variable for each pair of values, so those that were equal in both states stay
// equal.
bool Joins::generalise(Join& join, State& state) {
    std::vector<std::pair<Term*, Term>> slots;
    for (Frame State::* side : {&State::original, &State::text}) {
        const std::vector<Term*> arriving = slots_of(state.*side);
        for (std::size_t index = 0; Term* slot : slots_of(join.state.*side))
            slots.emplace_back(slot, *arriving[index++]);
    }
    Memory& memory = join.state.memory;
    for (const auto& [name, version] : state.memory.by_name) memory.by_name.try_emplace(name, memory.methods);
    for (auto& [name, version] : memory.by_name) slots.emplace_back(&version, state.memory.named(name));
    for (Term Memory::* part :
         {&Memory::methods, &Memory::names, &Memory::items, &Memory::old, &Memory::made})
        slots.emplace_back(&(memory.*part), state.memory.*part);

    const auto may_be_null = [&](Term term) {
        return term == Terms::kNull || terms_.is(term, Kind::MaybeNull);
    };
    std::unordered_map<Term, Term> meanings;
    const bool is_covered = std::ranges::all_of(slots, [&](const std::pair<Term*, Term>& slot) {
        const auto [held, arriving] = slot;
        if (!join.variables.contains(*held)) return *held == arriving;
        return (may_be_null(*held) || !may_be_null(arriving)) &&
               meanings.try_emplace(*held, arriving).first->second == arriving;
    });
    if (is_covered) return false;

    std::map<std::pair<Term, Term>, Term> variables;
    for (const auto& [held, arriving] : slots) {
        if (*held == arriving && !join.variables.contains(*held)) continue;
        const auto [variable, is_new] = variables.try_emplace({*held, arriving});
        if (is_new) {
            const bool is_optional = may_be_null(*held) || may_be_null(arriving);
            variable->second = terms_.fresh("<a value that depends on the path>",
                                            is_optional ? Kind::MaybeNull : Kind::Unknown);
        }
        *held = variable->second;
    }
    join.variables.clear();
    for (const auto& [values, variable] : variables) join.variables.insert(variable);
    return true;
}

bool Joins::admit(State& state) {
    if (state.original.next == Frame::kLeaving || state.text.next == Frame::kLeaving) return true;
    bring_up_to_date(terms_, state);
    std::vector<std::int64_t> key = key_of(state);
    const auto found = joins_.find(key);
    if (found == joins_.end()) {
        joins_.emplace(std::move(key), Join{state});
        return true;
    }
    Join& join = found->second;
    const bool has_changed = hide_changed_objects(join.state, state);
    if (!generalise(join, state) && !has_changed) return false;
    state = join.state;
    return true;
}

}  // namespace dynascope::proving
