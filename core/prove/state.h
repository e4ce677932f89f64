// What the two programs hold at one moment of their run.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "prove/terms.h"

namespace dynascope::proving {

// An entry of Python 3.10's block stack.
struct Block {
    std::int32_t handler = 0;  // negative while an exception is being handled
    std::uint32_t depth = 0;
    bool operator==(const Block&) const = default;
};

struct Frame {
    static constexpr std::int32_t kLeaving = -1;  // with the exception that is on the stack

    std::int32_t next = 0;
    std::vector<Term> stack;
    std::vector<Term> variables;
    std::vector<Block> blocks;
    Term handling{};  // the exception
    Term keywords{};  // from KW_NAMES
    Term halfway{};   // the first result of an instruction that has two effects

    [[nodiscard]] std::size_t size() const { return stack.size() + variables.size() + blocks.size(); }
};

enum class Shape : std::uint8_t { List, Set, Dict, Cell, Function };

// A function's items. All but the first are in the order of MAKE_FUNCTION's flags.
enum FunctionPart : std::uint8_t {
    kBody,
    kDefaults,
    kKeywordDefaults,
    kAnnotations,
    kClosure,
    kAnnotate,
    kFunctionParts
};

// Its contents are known until other code gets hold of it. From then on it is the unknown value `escaped`.
struct Object {
    Shape shape = Shape::List;
    std::vector<Term> items;  // a dict's keys and values in turn, in the order of their insertion
    Term escaped{};
    bool operator==(const Object&) const = default;
};

// Both programs allocate here, and neither sees an object of the other's.
class Heap {
  public:
    Term allocate(Terms& terms, Shape shape, std::vector<Term> items);
    // Null if the term is no such object, or the object has escaped.
    Object* find(const Terms& terms, Term term);
    Object* find(const Terms& terms, Term term, Shape shape);
    // The term, with each object that has escaped replaced by the value that it became.
    Term current(Terms& terms, Term term) const;
    [[nodiscard]] std::size_t size() const;

    std::vector<Object> objects;
};

// What an effect can do to the value of a later read.
struct Change {
    enum Extent : std::uint8_t {
        Nothing,
        Made,      // objects that the frame made
        Name,      // whatever has this name
        Items,     // items that have a number
        Replayed,  // all but globals, cells and the methods of containers
        Everything,
    };
    Extent extent = Everything;
    Term name{};       // a string, or a cell
    Term container{};  // that Dynamo writes to
};

// For each kind of place, the last effect that could have changed it.
struct Memory {
    explicit Memory(Term version)
        : methods(version), names(version), items(version), old(version), made(version) {}

    void apply(Change change, Term version);
    [[nodiscard]] Term named(Term name) const;

    Term methods;  // and the names that are not in `by_name`
    Term names;    // of attributes and keys, whatever `by_name` says
    Term items;
    Term old;  // anything but an object that the frame made
    Term made;
    std::map<Term, Term> by_name;
};

struct State {
    Frame original;
    Frame text;
    Heap heap;
    Memory memory;

    [[nodiscard]] std::size_t size() const {
        return original.size() + text.size() + heap.size() + memory.by_name.size();
    }
};

}  // namespace dynascope::proving
