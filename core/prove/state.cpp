#include "prove/state.h"

namespace dynascope::proving {

Term Heap::allocate(Terms& terms, Shape shape, std::vector<Term> items) {
    terms.spend(items.size());
    objects.push_back({shape, std::move(items)});
    return terms.make(Kind::Object, {}, std::ssize(objects) - 1);
}

Object* Heap::find(const Terms& terms, Term term) {
    if (!terms.is(term, Kind::Object)) return nullptr;
    Object& object = objects[terms[term].number];
    return object.escaped == Terms::kNull ? &object : nullptr;
}

Object* Heap::find(const Terms& terms, Term term, Shape shape) {
    Object* object = find(terms, term);
    return object != nullptr && object->shape == shape ? object : nullptr;
}

Term Heap::current(Terms& terms, Term term) const {
    const Node& node = terms[term];
    if (!node.holds_objects) return term;
    if (node.kind == Kind::Object) {
        const Term escaped = objects[node.number].escaped;
        return escaped == Terms::kNull ? term : escaped;
    }
    std::vector<Term> operands;
    operands.reserve(node.operands.size());
    for (const Term operand : node.operands) operands.push_back(current(terms, operand));
    return terms.make(node.kind, operands, node.number, node.text);
}

std::size_t Heap::size() const {
    std::size_t total = objects.size();
    for (const Object& object : objects) total += object.items.size();
    return total;
}

void Memory::apply(Change change, Term version) {
    switch (change.extent) {
        case Change::Nothing: return;
        case Change::Made: made = version; return;
        case Change::Name: by_name[change.name] = version; break;
        case Change::Items: items = version; break;
        case Change::Everything:
            methods = version;
            by_name.clear();
            [[fallthrough]];
        case Change::Replayed: names = items = version; break;
    }
    old = made = version;
}

Term Memory::named(Term name) const {
    const auto found = by_name.find(name);
    return found == by_name.end() ? methods : found->second;
}

}  // namespace dynascope::proving
