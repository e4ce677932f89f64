#include "prove/matching.h"

#include <algorithm>

#include "verify/verify.h"

namespace dynascope::proving {

bool Matcher::match(Heap& heap, Term original, Term text) {
    escaped_.clear();
    if (same(heap, original, text, 0)) return true;
    for (const std::size_t place : escaped_) heap.objects[place].escaped = Terms::kNull;
    return false;
}

bool Matcher::same(Heap& heap, Term original, Term text, int depth) {
    terms_.spend(1);
    if (depth > Terms::kDeepest) throw Unproven("a value is nested more than 500 deep");
    for (Term* term : {&original, &text}) {
        if (terms_.is(*term, Kind::Object)) *term = heap.current(terms_, *term);
    }
    if (original == text) return true;
    const Node& a = terms_[original];
    const Node& b = terms_[text];
    if (a.kind != b.kind) return false;
    if (a.kind == Kind::Object) return same_objects(heap, original, text, depth);
    if (a.kind == Kind::Code) return same_code(original, text);
    const bool may_differ = a.holds_objects || a.holds_code || b.holds_objects || b.holds_code;
    return may_differ && a.number == b.number && a.text == b.text &&
           std::ranges::equal(a.operands, b.operands,
                              [&](Term x, Term y) { return same(heap, x, y, depth + 1); });
}

bool Matcher::same_objects(Heap& heap, Term original, Term text, int depth) {
    Object& a = *heap.find(terms_, original);
    Object& b = *heap.find(terms_, text);
    if (a.shape != b.shape || a.items.size() != b.items.size()) return false;
    constexpr std::string_view kNames[] = {"<a list>", "<a set>", "<a dict>", "<a cell>", "<a function>"};
    a.escaped = b.escaped = terms_.fresh(kNames[static_cast<std::size_t>(a.shape)],
                                         a.shape == Shape::Cell ? Kind::Cell : Kind::Unknown);
    escaped_.insert(escaped_.end(), {static_cast<std::size_t>(terms_[original].number),
                                     static_cast<std::size_t>(terms_[text].number)});
    // The compiler keeps a set of constants in an order of its own. Strings or integers are equal only if
    // alike.
    const auto is_plain = [&](Term item) { return terms_.is(item, Kind::Str) || terms_.is(item, Kind::Int); };
    if (a.shape == Shape::Set && std::ranges::all_of(a.items, is_plain))
        return terms_.frozen_set(a.items) == terms_.frozen_set(b.items);
    return std::ranges::equal(a.items, b.items, [&](Term x, Term y) { return same(heap, x, y, depth + 1); });
}

// A nested function is the user's own, so its text has to be exact.
bool Matcher::same_code(Term original, Term text) {
    const auto [known, is_new] = codes_.try_emplace({original, text}, false);
    if (is_new) {
        terms_.spend(terms_.code(original).instructions.size());
        known->second =
            std::ranges::none_of(verify(terms_.code(original), &terms_.code(text)),
                                 [](const Verdict& verdict) { return verdict.difference.has_value(); });
    }
    return known->second;
}

}  // namespace dynascope::proving
