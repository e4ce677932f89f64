#include "prove/assumptions.h"

#include <algorithm>
#include <charconv>

namespace dynascope::proving {
namespace {

constexpr std::string_view kUtilities = "__import_torch_dot__dynamo_dot_utils";
constexpr std::string_view kIsProfiling = "__import_torch_dot_autograd_dot_profiler._is_profiler_enabled";
constexpr std::string_view kMade = "new(";
// Those that the text may need although the frame does not name them.
constexpr std::string_view kBuiltins[] = {
    "AssertionError", "__build_class__", "__import__", "delattr", "frozenset",
    "getattr",        "globals",         "iter",       "setattr", "slice"};

bool is_dotted(std::string_view source) {
    return source.find_first_of("()[]{},'\" ") == std::string_view::npos;
}

// The methods by which Dynamo replays the changes to a container.
bool is_replaying(std::string_view name) {
    return name == "update" || name == "clear" || name == "extend" || name == "__setitem__";
}

std::string_view last_name(std::string_view path) { return path.substr(path.rfind('.') + 1); }

}  // namespace

Assumptions::Assumptions(Terms& terms, const Facts& facts, const Program& original)
    : terms_(terms), facts_(facts), original_(original) {
    for (const auto& [path, source] : facts.spellings) {
        if (!is_dotted(source)) continue;
        for (std::string_view name = source; dotted_.insert(name).second;)
            name = name.substr(0, name.rfind('.'));
    }
}

// Paths

const Assumptions::Paths& Assumptions::paths(Term value) const {
    static const Paths kNone;
    const auto found = paths_.find(value);
    return found == paths_.end() ? kNone : found->second;
}

Assumptions::Paths Assumptions::paths(Place place) const {
    const Node& key = terms_[place.key];
    if (place.access == Access::Global) return {std::string(key.text)};
    Paths all = paths(place.owner);
    if (all.empty() || place.access == Access::Cell) return all;
    std::string step;
    if (place.access == Access::Attribute) {
        if (key.text.find_first_of(".[]()") == std::string_view::npos) step = "." + std::string(key.text);
    } else if (key.kind == Kind::Int) {
        step = "[" + std::to_string(key.number) + "]";
    } else if (key.kind == Kind::Str && key.text.find_first_of("'\"\\") == std::string_view::npos) {
        step = "['" + std::string(key.text) + "']";
    }
    if (step.empty()) return {};
    for (std::string& path : all) path += step;
    return all;
}

// Having fewer paths only means that fewer facts apply.
void Assumptions::add_path(Term value, std::string path) {
    constexpr std::size_t kMostPaths = 8;
    terms_.spend(path.size() / 8);
    Paths& known = paths_[value];
    if (known.size() < kMostPaths && std::ranges::find(known, path) == known.end())
        known.push_back(std::move(path));
}

bool Assumptions::has_path(Term value, std::string_view start, std::string_view end) const {
    return std::ranges::any_of(paths(value), [&](const std::string& path) {
        return path.starts_with(start) && path.ends_with(end);
    });
}

// Values that are never rebound

Term Assumptions::spelling(std::string_view source) {
    if (is_dotted(source)) return terms_.fixed(source);
    const auto found = spelled_.find(source);
    if (found == spelled_.end()) throw Unproven("a spelling was not compiled");
    return found->second;
}

Term Assumptions::take_as_fixed(Place place) {
    std::string name(terms_[place.key].text);
    if (place.access == Access::Attribute && terms_.is(place.owner, Kind::Fixed)) {
        name = std::string(terms_[place.owner].text) + "." + name;
    } else if (place.access != Access::Global) {
        throw Unproven("a spelling is not a constant");
    }
    const Term value = terms_.fixed(name);
    dotted_.insert(terms_[value].text);
    return value;
}

Term Assumptions::builtin(std::string_view name) {
    if (!facts_.imports.contains(name) && !facts_.spellings.contains(name) &&
        !original_.globals.contains(name))
        return terms_.fixed(name);
    const auto spelled = facts_.spellings.find("__builtins__['" + std::string(name) + "']");
    if (spelled != facts_.spellings.end()) return spelling(spelled->second);
    const bool is_bare = dotted_.contains(name) && !facts_.imports.contains(name);
    return terms_.fixed(is_bare ? std::string(name) : "__builtins__." + std::string(name));
}

Term Assumptions::function_type() {
    const auto bound_by = [&](std::string_view name, std::string_view statement) {
        const auto found = facts_.imports.find(name);
        return found != facts_.imports.end() && found->second == statement;
    };
    if (bound_by("FunctionType", "from types import FunctionType")) return terms_.fixed("FunctionType");
    return terms_.fixed(bound_by("types", "import types") ? "types.FunctionType" : "<types>.FunctionType");
}

Term Assumptions::constant(std::size_t index) {
    if (index >= original_.code.constants.size()) throw Unproven("a constant's index is out of range");
    const Term value = terms_.constant(*original_.code.constants[index]);
    return terms_.is_constant(value) ? value : respell(value, "__co_consts[" + std::to_string(index) + "]");
}

Term Assumptions::respell(Term constant, const std::string& path) {
    if (const auto spelled = facts_.spellings.find(path); spelled != facts_.spellings.end()) {
        constant = spelling(spelled->second);
    } else if (terms_.is(constant, Kind::Tuple)) {
        std::vector<Term> items;
        for (const Term item : terms_[constant].operands) {
            items.push_back(terms_.is_constant(item)
                                ? item
                                : respell(item, path + "[" + std::to_string(items.size()) + "]"));
        }
        return terms_.make(Kind::Tuple, items);
    }
    add_path(constant, path);
    return constant;
}

std::optional<Term> Assumptions::fixed(Place place, bool is_original) {
    const std::string_view name = terms_[place.key].text;
    std::optional<Term> value;
    Paths known = is_original ? paths(place) : Paths();
    // Newer torch asks this only in order to skip the profiler's marks.
    if (std::ranges::count(known, kIsProfiling) > 0 &&
        std::ranges::count(original_.code.names, "record_pregraph_bytecode_enter") > 0)
        return terms_.boolean(false);
    for (const std::string& path : known) {
        const auto spelled = facts_.spellings.find(path);
        if (spelled != facts_.spellings.end()) value = spelling(spelled->second);
    }
    if (!value && place.access == Access::Global) {
        const bool is_frames = original_.globals.contains(name);
        if (dotted_.contains(name) || facts_.imports.contains(name) || (is_frames && is_generated(name))) {
            value = terms_.fixed(name);
        } else if (!is_frames && name == "__co_consts") {
            value = terms_.make(Kind::Constants, {});
        } else if (!is_frames && std::ranges::count(kBuiltins, name) > 0) {
            value = builtin(name);
        }
    } else if (!value && place.access == Access::Attribute && terms_.is(place.owner, Kind::Fixed)) {
        const std::string whole = std::string(terms_[place.owner].text) + "." + std::string(name);
        if (dotted_.contains(whole)) value = terms_.fixed(whole);
    }
    if (value) {
        for (std::string& path : known) add_path(*value, std::move(path));
    }
    return value;
}

// Reads

Term Assumptions::term(Place place, Term version) {
    constexpr std::string_view kAccesses[] = {"global", "cell", "attribute", "item"};
    const auto access = static_cast<std::size_t>(place.access);
    return terms_.make(Kind::Read, {place.owner, place.key, version}, access, kAccesses[access]);
}

// Attributes, globals and keys share their names, since any dict may be an object's or a module's.
Term Assumptions::version(Place place, const Memory& memory) {
    const Node& key = terms_[place.key];
    if (place.access == Access::Cell) {
        return terms_.make(Kind::Version,
                           {memory.named(place.owner), memory.named(terms_.string("cell_contents"))});
    }
    if (place.access == Access::Attribute && is_replaying(key.text)) return memory.methods;
    if (has_path(place.owner, kMade)) return memory.made;
    if (place.access == Access::Global && !facts_.shares_globals) return memory.named(place.key);
    if (key.kind == Kind::Str && key.text != "cell_contents")
        return terms_.make(Kind::Version, {memory.named(place.key), memory.names});
    return key.kind == Kind::Int ? memory.items : memory.old;
}

bool Assumptions::is_timeless(Place place) const {
    const Node& key = terms_[place.key];
    switch (place.access) {
        case Access::Global: return key.text == "type";
        case Access::Cell: return false;
        case Access::Item:
            return key.kind == Kind::Int && (is_arguments(place.owner) || is_results(place.owner) ||
                                             has_path(place.owner, "type(", ").__mro__"));
        case Access::Attribute: break;
    }
    if (key.text == "__mro__") return has_path(place.owner, "type(", ")");
    return std::ranges::any_of(paths(place.owner), [](std::string_view path) {
        return path == kUtilities || path == "__import_builtins" || path == "__import_builtins.object";
    });
}

Term Assumptions::record(Place place, Term version) {
    const bool is_result = place.access == Access::Item && is_results(place.owner);
    const Term read = term(place, version);
    const Term value =
        values_.try_emplace(read, is_result ? terms_.part(place.owner, terms_[place.key].number) : read)
            .first->second;
    Paths known = paths(place);
    if (place.access == Access::Item) note_member(place, known);
    for (std::string& path : known) add_path(value, std::move(path));
    return value;
}

Term Assumptions::settle(Place place) { return record(place, Terms::kNull); }

void Assumptions::note_member(Place place, const Paths& known) {
    const Node& table = terms_[place.owner];
    if (table.kind != Kind::Read || table.text != "attribute") return;
    for (const std::string& path : known) {
        const auto found = facts_.members.find(path);
        if (found == facts_.members.end() || found->second.size() < 2) continue;
        const std::string_view step = found->second;
        Place shorter{Access::Item, table.operands[0]};
        std::int64_t number = 0;
        if (step[0] == '.') {
            shorter.access = Access::Attribute;
            shorter.key = terms_.string(step.substr(1));
        } else if (std::from_chars(step.data() + 1, step.data() + step.size(), number).ec == std::errc()) {
            shorter.key = terms_.integer(number);
        } else {
            shorter.key = terms_.string(step.substr(2, step.size() - 4));
        }
        members_[term(shorter, Terms::kNull)] = {table.operands[1], place.key};
    }
}

std::optional<Term> Assumptions::read(Place place, const Memory& memory, bool is_dynamos) {
    if (place.access == Access::Attribute && managers_.contains(place.owner)) return settle(place);
    if (is_dynamos && is_timeless(place)) return settle(place);
    const Term anytime = term(place, Terms::kNull);
    if (const auto found = values_.find(anytime); found != values_.end()) return found->second;
    if (const auto member = members_.find(anytime); member != members_.end()) {
        const auto [table, key] = member->second;
        if (const auto owner = read({Access::Attribute, place.owner, table}, memory, is_dynamos)) {
            if (const auto value = read({Access::Item, *owner, key}, memory, is_dynamos)) return value;
        }
    }
    const Term now = version(place, memory);
    if (is_dynamos) return record(place, now);
    const auto found = values_.find(term(place, now));
    return found == values_.end() ? std::nullopt : std::optional(found->second);
}

void Assumptions::apply(Change change, Memory& memory) {
    std::vector<std::pair<Place, Term>> path;
    for (Term value = change.container; terms_.is(value, Kind::Read); value = terms_[value].operands[0]) {
        const Node& read = terms_[value];
        const Place place{static_cast<Access>(read.number), read.operands[0], read.operands[1]};
        const auto found = values_.find(term(place, version(place, memory)));
        if (found != values_.end() && found->second == value) path.emplace_back(place, value);
    }
    memory.apply(change, terms_.fresh("an effect"));
    for (const auto& [place, value] : path) values_.emplace(term(place, version(place, memory)), value);
}

void Assumptions::remember(Term cell, Term contents, const Memory& memory) {
    const Place place{Access::Cell, cell};
    values_.emplace(term(place, version(place, memory)), contents);
}

std::optional<Term> Assumptions::type_of(Term value, bool is_dynamos) {
    const Term type = terms_.make(Kind::TypeOf, {value});
    if (!is_dynamos) {
        const auto found = values_.find(type);
        return found == values_.end() ? std::nullopt : std::optional(found->second);
    }
    Paths known = paths(value);
    Term result = type;
    for (std::string& path : known) {
        path = "type(" + path + ")";
        const auto spelled = facts_.spellings.find(path);
        if (spelled != facts_.spellings.end()) result = spelling(spelled->second);
    }
    for (std::string& path : known) add_path(result, std::move(path));
    return values_[type] = result;
}

std::optional<std::size_t> Assumptions::length(Term results) const {
    const auto found = results_.find(results);
    return found == results_.end() ? std::nullopt : found->second;
}

// Calls and stores

Helper Assumptions::helper(Term callee) const {
    for (const std::string_view path : paths(callee)) {
        if (path == "__import_builtins.object.__setattr__") return Helper::Set;
        const std::string_view name = last_name(path);
        if (!path.starts_with(kUtilities) || path.size() != kUtilities.size() + 1 + name.size()) continue;
        if (name == "record_pregraph_bytecode_enter" || name == "record_pregraph_bytecode_exit")
            return Helper::ProfilerMark;
        if (name == "object_setattr_ignore_descriptor") return Helper::SetInDict;
        if (name == "object_delattr_ignore_descriptor") return Helper::DeleteInDict;
        if (name == "call_size" || name == "call_stride" || name == "call_storage_offset")
            return Helper::TensorMethod;
    }
    return Helper::None;
}

std::string_view Assumptions::tensor_method(Term callee) const {
    if (has_path(callee, kUtilities, ".call_size")) return "size";
    return has_path(callee, kUtilities, ".call_stride") ? "stride" : "storage_offset";
}

bool Assumptions::is_type(Term callee) const { return std::ranges::count(paths(callee), "type") > 0; }

bool Assumptions::is_resume(Term callee) const {
    return terms_.is(callee, Kind::Fixed) && terms_[callee].text.starts_with("__resume_at_");
}

std::optional<StoreForm> Assumptions::store_form(Term owner, Term name) const {
    for (const std::string& path : paths(owner)) {
        const auto found = facts_.stores.find(path + "." + std::string(terms_[name].text));
        if (found != facts_.stores.end()) return found->second;
    }
    return std::nullopt;
}

Change Assumptions::store(std::int32_t index, Place place) const {
    if (place.access == Access::Cell) return {Change::Name, place.owner};
    const Node& key = terms_[place.key];
    if (place.access == Access::Global) return {Change::Name, place.key};
    if (!original_.is_dynamos[index] || (place.access == Access::Attribute && facts_.runs_setters))
        return {Change::Everything};
    // Only the object itself is new. What it holds may be old.
    if (has_path(place.owner, kMade, ")") || has_path(place.owner, kMade, ").__dict__"))
        return {is_replaying(key.text) ? Change::Everything : Change::Made};
    if (key.kind == Kind::Slice) return {.extent = Change::Items, .container = place.owner};
    if (key.kind != Kind::Str) return {Change::Replayed};
    // These two stand behind all of an object's other names.
    if (is_replaying(key.text) || key.text == "__dict__" || key.text == "__class__")
        return {Change::Everything};
    return {Change::Name, place.key};
}

bool Assumptions::is_class_method(Term callee) const {
    return std::ranges::any_of(paths(callee), [](std::string_view path) {
        const std::string_view owner = path.substr(0, path.rfind('.'));
        return is_replaying(last_name(path)) &&
               (owner == "list" || owner == "collections.deque" ||
                (owner.starts_with("type(") && owner.substr(owner.rfind(')')).starts_with(").__mro__[")));
    });
}

Change Assumptions::call(std::int32_t index, Term callee, Operands arguments, Term result) {
    const Node& function = terms_[callee];
    if (function.kind == Kind::Fixed && function.text.starts_with("__compiled_fn_")) {
        std::optional<std::size_t>& length = results_[result];
        for (const std::string& path : paths(callee)) {
            const auto found = facts_.results.find(path);
            if (found != facts_.results.end()) length = found->second.size();
        }
        return {Change::Everything};
    }
    if (original_.names_variable(index + 1, Opcode::STORE_FAST, "___context_manager_")) {
        managers_.insert(result);
        return {Change::Nothing};
    }
    if (function.kind == Kind::Read && managers_.contains(function.operands[0]))
        return {terms_[function.operands[1]].text == "__enter__" ? Change::Nothing : Change::Everything};
    // Dynamo also calls the user's code, in resume functions and in the comprehensions that it gave up on.
    const bool is_users = is_resume(callee) || has_path(callee, "__comprehension_") ||
                          function.kind == Kind::Object ||
                          (function.kind == Kind::Unknown && paths(callee).empty());
    if (!original_.is_dynamos[index] || is_users) return {Change::Everything};
    if (original_.is(index + 1, Opcode::POP_TOP)) {
        const bool is_new = !arguments.empty() && has_path(arguments[0], kMade, ")");
        if (is_new && is_class_method(callee)) return {Change::Made};
        const bool is_method = function.kind == Kind::Read && is_replaying(terms_[function.operands[1]].text);
        return {.extent = Change::Replayed, .container = is_method ? function.operands[0] : Terms::kNull};
    }
    if (!arguments.empty() && has_path(callee, "", ".__new__")) {
        const Paths classes = paths(arguments[0]);
        for (const std::string& path : classes) add_path(result, std::string(kMade) + path + ")");
    }
    return {Change::Nothing};
}

}  // namespace dynascope::proving
