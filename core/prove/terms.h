// Symbolic values. Each is stored once, so two are the same value if their numbers are equal.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "bytecode/code.h"
#include "support/arena.h"

namespace dynascope::proving {

// Why the proof stops.
class Unproven : public std::runtime_error {
  public:
    using std::runtime_error::runtime_error;
};

enum class Term : std::uint32_t {};
using Operands = std::span<const Term>;

enum class Kind : std::uint8_t {
    Null,       // CPython's NULL, on the stack or in an unbound variable
    Unknown,    // any value; `text` says where it came from
    MaybeNull,  // any value, or NULL
    Part,       // the result of this `number` among those of its operand
    Singleton,  // `number` is a ConstantKind
    Int,
    Str,
    Literal,  // any other constant, with its bytes in `text`
    Opaque,   // a constant that has no literal; `number` is its identity
    FrozenSet,
    Code,
    Constants,  // the original's table, which the text calls `__co_consts`
    Fixed,      // a module, class or function that is never rebound; `text` is its dotted name
    Spelled,    // a constant that is written as a call
    Cell,       // one that other code can reach
    Object,     // a container, cell or function that the frame made; `number` is its place in the heap
    Tuple,
    Slice,
    Spread,  // among a container's items, all that unpacking the operand gave
    Method,  // the attribute `text` of a container that the frame made
    Joined,  // strings put together
    Truth,   // the operand, which is True or False
    Not,
    Is,
    TypeOf,
    Read,  // what the first two operands select, in the state of memory that the third names
    Version,
    Effect,  // `text` says what is done to the operands
};

struct Node {
    Kind kind = Kind::Null;
    bool holds_objects = false;
    bool holds_code = false;
    std::uint16_t depth = 0;
    std::int64_t number = 0;
    std::string_view text;
    Operands operands;
};

class Terms {
  public:
    static constexpr Term kNull{0};
    static constexpr std::size_t kMostSteps = 20'000'000;
    static constexpr std::uint16_t kDeepest = 500;

    Terms();

    // The reference stays good for as long as the terms do.
    const Node& operator[](Term term) const { return *nodes_[static_cast<std::size_t>(term)]; }
    [[nodiscard]] bool is(Term term, Kind kind) const { return (*this)[term].kind == kind; }

    Term make(Kind kind, Operands operands, std::int64_t number = 0, std::string_view text = {});
    Term make(Kind kind, std::initializer_list<Term> operands, std::int64_t number = 0,
              std::string_view text = {}) {
        return make(kind, Operands(operands.begin(), operands.size()), number, text);
    }
    // Equal to no other term.
    Term fresh(std::string_view origin, Kind kind = Kind::Unknown);
    Term part(Term whole, std::int64_t index) { return make(Kind::Part, {whole}, index); }
    Term integer(std::int64_t value) { return make(Kind::Int, {}, value); }
    Term string(std::string_view text) { return make(Kind::Str, {}, 0, text); }
    Term fixed(std::string_view name) { return make(Kind::Fixed, {}, 0, name); }
    Term singleton(ConstantKind kind) { return make(Kind::Singleton, {}, static_cast<std::int64_t>(kind)); }
    Term none() { return singleton(ConstantKind::None); }
    Term boolean(bool value) { return singleton(value ? ConstantKind::True : ConstantKind::False); }
    Term frozen_set(Operands items);
    Term constant(const Constant& value);
    [[nodiscard]] const Code& code(Term term) const { return *codes_[(*this)[term].number]; }
    [[nodiscard]] bool is_constant(Term term) const;

    // All work is counted here, so that one limit bounds both time and memory.
    void spend(std::size_t steps) {
        spent_ += steps;
        if (spent_ > kMostSteps) throw Unproven("the proof needs more than 20 million steps");
    }

    // A few words for a person.
    [[nodiscard]] std::string describe(Term term, int depth = 3) const;

  private:
    struct Hash {
        std::size_t operator()(const Node* node) const;
    };
    struct Equal {
        bool operator()(const Node* a, const Node* b) const;
    };

    Term add(const Node& node);
    Term new_constant(const Constant& value);

    Arena arena_;
    std::vector<const Node*> nodes_;
    std::unordered_map<const Node*, Term, Hash, Equal> known_;
    std::unordered_map<const Constant*, Term> constants_;
    std::vector<const Code*> codes_;
    std::size_t spent_ = 0;
};

}  // namespace dynascope::proving
