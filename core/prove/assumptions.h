// All that the proof takes on trust: the facts, and what Dynamo's own instructions are like.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "dynamo/facts.h"
#include "prove/program.h"
#include "prove/state.h"

namespace dynascope::proving {

enum class Access : std::uint8_t { Global, Cell, Attribute, Item };

// Where a value is read or written. A global has no owner, and a cell no key.
struct Place {
    Access access = Access::Global;
    Term owner{};
    Term key{};
};

enum class Helper : std::uint8_t { None, ProfilerMark, Set, SetInDict, DeleteInDict, TensorMethod };

class Assumptions {
  public:
    Assumptions(Terms& terms, const Facts& facts, const Program& original);

    // Values that are never rebound.
    void define(std::string_view spelling, Term value) { spelled_.emplace(spelling, value); }
    void allow_call(Term spelled) { harmless_.insert(spelled); }
    [[nodiscard]] bool is_allowed(Term spelled) const { return harmless_.contains(spelled); }
    Term take_as_fixed(Place place);  // a name in a spelling
    Term builtin(std::string_view name);
    Term function_type();
    Term constant(std::size_t index);  // of the original
    std::optional<Term> fixed(Place place, bool is_original);

    // The value, if reading it is no effect: Dynamo makes this read, or has made it and nothing that could
    // change it has happened since.
    std::optional<Term> read(Place place, const Memory& memory, bool is_dynamos);
    // Takes the place to be read by Dynamo, and never to change.
    Term settle(Place place);
    // Brings the memory up to date. No container lies on the path to itself, so a write to one keeps that
    // path.
    void apply(Change change, Memory& memory);
    void remember(Term cell, Term contents, const Memory& memory);
    std::optional<Term> type_of(Term value, bool is_dynamos);

    void name_variable(Term value, std::string_view name) { add_path(value, std::string(name)); }
    void note_arguments(Term tuple) { arguments_ = tuple; }
    [[nodiscard]] bool is_arguments(Term value) const { return value == arguments_; }

    // How many results the graph gave, if the value is those and that is known.
    [[nodiscard]] std::optional<std::size_t> length(Term results) const;
    [[nodiscard]] bool is_results(Term value) const { return results_.contains(value); }
    void note_length(Term results, std::size_t length) { results_[results] = length; }

    [[nodiscard]] Helper helper(Term callee) const;
    [[nodiscard]] std::string_view tensor_method(Term callee) const;
    [[nodiscard]] bool is_type(Term callee) const;
    [[nodiscard]] bool is_resume(Term callee) const;
    [[nodiscard]] std::optional<StoreForm> store_form(Term owner, Term name) const;

    // What the original's instruction at `index` changes, by a store or by a call that gives `result`.
    [[nodiscard]] Change store(std::int32_t index, Place place) const;
    Change call(std::int32_t index, Term callee, Operands arguments, Term result);

  private:
    using Paths = std::vector<std::string>;

    [[nodiscard]] const Paths& paths(Term value) const;
    [[nodiscard]] Paths paths(Place place) const;
    void add_path(Term value, std::string path);
    [[nodiscard]] bool has_path(Term value, std::string_view start, std::string_view end = {}) const;
    Term spelling(std::string_view source);
    Term respell(Term constant, const std::string& path);
    Term term(Place place, Term version);
    Term version(Place place, const Memory& memory);
    [[nodiscard]] bool is_timeless(Place place) const;
    Term record(Place place, Term version);
    void note_member(Place place, const Paths& known);
    [[nodiscard]] bool is_class_method(Term callee) const;

    Terms& terms_;
    const Facts& facts_;
    const Program& original_;
    std::set<std::string_view> dotted_;  // the spellings that are dotted names, and how each starts
    std::unordered_map<std::string_view, Term> spelled_;  // the other spellings
    std::unordered_set<Term> harmless_;
    std::unordered_map<Term, Paths> paths_;
    std::unordered_map<Term, Term> values_;  // of the reads that Dynamo has made
    // For `m.a`, the keys `_modules` and `a` by which Dynamo reaches it.
    std::unordered_map<Term, std::pair<Term, Term>> members_;
    std::unordered_map<Term, std::optional<std::size_t>> results_;
    std::unordered_set<Term> managers_;
    Term arguments_{};
};

}  // namespace dynascope::proving
