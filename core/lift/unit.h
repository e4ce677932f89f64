// What is known about one code object while it is decompiled, and about the whole job.
#pragma once

#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "decompile.h"
#include "flow/graph.h"
#include "lift/builder.h"

namespace dynascope {

// Whether Dynamo made this global. It never rebinds one.
bool is_generated_global(std::string_view name);

// Whether the code uses such globals as only the frames that Dynamo rewrites do.
bool looks_rewritten(const Code& code);

// One call of decompile().
class Job {
  public:
    Job(const Code& root, const Options& options, bool tests_bodies);

    // Throws once the work is out of all proportion to the input.
    void spend(std::size_t steps) {
        spent += steps;
        if (spent > budget_) extend_budget();
    }

    // An identifier for a name that is none. It is the same everywhere, and no code in the job uses it.
    std::string_view respell(std::string_view name);
    std::string_view fresh_name(std::string_view stem, std::int32_t& counter);
    bool uses_name(std::string_view name);

    // Throws BytecodeError for a tree that has no text.
    Printed print(Block module);

    const Code& root;
    const Options& options;
    const bool is_rewritten;  // by Dynamo
    const bool is_dynamo;     // rewritten, or a resume function
    const bool resumes;  // rewritten, and ends in a resume function, so that no `try` or loop is the user's
    const bool tests_bodies;  // prints each body alone, so that one the printer refuses costs only itself
    Arena arena;
    Arena scratch;  // for what dies with a unit
    Builder build{arena};
    Decompiled result;
    std::vector<Stmt*> definitions;           // indexed by a Definition's `node`
    std::vector<std::uint32_t> node_offsets;  // of a rewritten frame, indexed by an expression's `node`
    std::unordered_set<std::string_view> declared_globals;
    struct Body {
        Block statements;
        std::size_t cost = 0;
    };
    std::unordered_map<const Code*, Body, std::hash<const Code*>, std::equal_to<>,
                       ArenaAllocator<std::pair<const Code* const, Body>>>
        bodies{arena};
    std::size_t spent = 0;
    int nesting = 0;

  private:
    void collect_names(const Code& code);

    void extend_budget();

    static constexpr std::size_t kAllowance = 1 << 20;
    std::size_t budget_ = kAllowance;
    std::unordered_set<std::string_view> names_;
    std::unordered_set<const Code*> collected_;
    std::unordered_map<std::string_view, std::string_view> spellings_;
};

// Counts one level of recursion for as long as it lives.
class Nesting {
  public:
    Nesting(Job& job, std::uint32_t offset) : job_(job) {
        constexpr int kDeepest = 400;
        if (job.nesting >= kDeepest) throw Unstructured("blocks and functions nest deeper than 400", offset);
        ++job.nesting;
    }
    ~Nesting() { --job_.nesting; }
    Nesting(const Nesting&) = delete;
    Nesting& operator=(const Nesting&) = delete;

  private:
    Job& job_;
};

enum class UnitKind : std::uint8_t { Module, Class, Function, Expression };

// Bits that tell how the printed code uses a variable or a global.
namespace use {
constexpr std::uint8_t kRead = 1;
constexpr std::uint8_t kWritten = 2;
constexpr std::uint8_t kCaptured = 4;
constexpr std::uint8_t kHidden = 8;       // by an inlined comprehension
constexpr std::uint8_t kReadByName = 16;  // in the namespace of a class
constexpr std::uint8_t kWrittenByName = 32;
}  // namespace use

// One of our own variables, and where the running code holds its value.
struct TemporarySite {
    std::int32_t index = 0;
    std::uint32_t offset = 0;
    std::uint32_t depth = 0;
};

// One annotation, as the `__annotate__` function of Python 3.14 and later holds it.
struct DeferredAnnotation {
    std::string_view name;
    Expr* value = nullptr;
    std::int32_t line = kNoLine;
    std::int64_t condition = -1;  // the number by which a statement switches it on
};

// Units nest. Nothing of an outer one may be allocated in `Job::scratch` while an inner one lives.
class Unit {
    const Arena::Scope scope_;

  public:
    Unit(Job& job, const Code& code, UnitKind kind, Unit* parent, std::int32_t constant_index);

    // The Name that a node loads, stores or deletes; or what stands in for a name that source cannot spell.
    Expr* variable(const Node& node, std::uint8_t how);
    std::string_view spelling(std::size_t variable_index);
    // Whether the name at this index of the code's table is an identifier.
    bool is_plain_name(std::int32_t index);
    Expr* opaque(const Constant* constant, std::int32_t index);
    Expr* temporary(std::string_view stem = "temp");
    [[nodiscard]] std::int32_t line_at(std::uint32_t offset) const;

    // `global` and `nonlocal`, and whatever else makes the compiler see the scope as it saw the original.
    void declare(std::vector<Stmt*>& before, std::vector<Stmt*>& after);

    // Whether only dead code made it a generator, or made local a variable that it reads.
    [[nodiscard]] bool depends_on_dead_code() const;

    Job& job;
    const Code& code;
    const UnitKind kind;
    Unit* const parent;
    ArenaVector<Instruction> instructions;
    std::vector<std::string_view> temporary_stems;
    std::vector<TemporarySite> temporary_sites;
    std::vector<DeferredAnnotation> annotations;  // of a module or class
    bool has_yield = false;
    bool has_walrus = false;
    bool sets_up_annotations = false;
    int comprehension_depth = 0;

  private:
    enum class Spelling : std::uint8_t { Unknown, Plain, Impossible };

    template <class Test>
    static bool is_plain(Spelling& known, const Test& test) {
        if (known == Spelling::Unknown) known = test() ? Spelling::Plain : Spelling::Impossible;
        return known == Spelling::Plain;
    }
    bool is_plain_variable(std::size_t index);
    bool is_plain_global(std::int32_t index);
    Expr* global(const Node& node, std::uint8_t how);
    void note_global(std::string_view name, std::uint8_t how);
    void note_variable(std::size_t index, std::uint8_t how);
    [[nodiscard]] std::ptrdiff_t find_variable(std::string_view name);
    [[nodiscard]] bool is_shadowed(std::string_view name) const;
    [[nodiscard]] std::string constant_path(std::int32_t index) const;
    void declare_globals(std::vector<Stmt*>& before);

    std::int32_t constant_index_;
    std::span<std::uint8_t> variable_uses_;
    std::span<std::uint8_t> name_uses_;
    std::span<Spelling> variable_spellings_;
    std::span<Spelling> name_spellings_;
    std::span<Spelling> global_spellings_;
    std::vector<std::pair<std::string_view, std::uint8_t>> inner_globals_;  // of lambdas and comprehensions
    std::vector<std::pair<std::string_view, std::size_t>> sorted_variables_;
};

// These two are in structure/body.cpp, since lifting a nested function needs all the passes.

// The statements of a module, class or function. If they cannot be had, records why and gives a body that
// raises.
Block decompile_body(Job& job, const Code& code, UnitKind kind, Unit* parent, std::int32_t constant_index);

// The graph of a unit, with its expressions collapsed.
Graph expression_graph(Unit& unit);

}  // namespace dynascope
