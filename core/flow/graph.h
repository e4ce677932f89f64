// The control-flow graph: one node for each operation, free of Python versions.
//
// Its stack holds only values that source code can name. NULLs, saved exceptions, `__exit__` methods and
// the like are gone, and so are plain jumps.
#pragma once

#include <algorithm>
#include <cstdint>
#include <ranges>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "bytecode/decode.h"
#include "support/error.h"
#include "syntax/tree.h"

namespace dynascope {

using NodeId = std::int32_t;
using RegionId = std::int32_t;
constexpr NodeId kNoNode = -1;
constexpr RegionId kNoRegion = -1;

// clang-format off
enum class Op : std::uint8_t {
    // Operations that only compute a value.
    Nop,
    Constant,        // `constant`; `arg` is its index, or negative if the instruction implies it
    Load,            // `flag` is a Scope, `arg` indexes the variables or the names
    LoadCell,        // the cell itself
    AssertionError,
    Builtin,         // `arg` indexes kCommonBuiltins
    BuildClass,
    Locals,
    Attribute,
    SuperAttribute,  // `flag` is 1 if super() had arguments
    Subscript,
    Slice,           // object[start:stop]
    BuildSlice,
    Unary,           // `flag` is a UnaryOp
    ToBool,
    Convert,         // `flag` is a Conversion
    Binary,          // `flag` is a BinaryOp
    Compare,         // `flag` is a CompareOp
    BuildTuple, BuildList, BuildSet, BuildDict, BuildKeyedDict, BuildString, BuildTemplate,
    Interpolation,   // `flag` is a Conversion, `arg` is 1 with a format
    Format,          // likewise
    ListToTuple,
    ListAppend, SetAdd, DictAdd, ListExtend, SetUpdate, DictUpdate, DictMerge,  // `arg` is the container's depth
    Call,            // `arg` arguments; with `flag`, a tuple of keywords lies on top
    CallUnpacked,    // with `flag`, a mapping lies on top
    MakeFunction,    // `arg` holds the function_part bits of the values below the code
    SetFunctionPart,
    TypeParameter,   // `flag` is a TypeParameterKind, `arg` is 1 with a bound
    TypeParameterDefault, SetTypeParameters, GenericBase, TypeAlias,
    Iterate,         // `flag` is 1 for async
    Accumulator,     // puts an empty container under the top; `flag` is its Op, `arg` is 1 if variables are hidden
    Yield, YieldFrom, Await,

    // Collapsed control flow, in postfix order. An Arm starts code that may be skipped. Its `jump` leads to the
    // node that ends the construct, as does a Comprehension's.
    Arm, Negate, And, Or, IfElse,  // `flag` of And and Or is 1 if only their truth is used
    ChainLink,       // a comparison whose right operand the next one uses again
    Comprehension, Filter, Element,

    // Everything else.
    Pop, Copy, Swap, InPlace, Unpack, UnpackStarred,
    Store, StoreAttribute, StoreSubscript, StoreSlice,
    Delete, DeleteAttribute, DeleteSubscript,
    Import,          // `flag` is 1 for lazy
    ImportFrom, ImportStar, SetupAnnotations, Display,
    Length, IsSequence, IsMapping, MatchKeys, MatchClass, CopyWithoutKeys,
    EnterWith, ExitWith,  // `flag` is 1 for async; `aux` pairs them
    WithExcept,      // calls `__exit__` with the exception
    BindException,   // like Store
    DropException, PopExcept, EndExceptStar, RunFinally,  // `aux` is the try's region

    // Two successors: `next` for yes and `jump` for no.
    Branch,          // `flag` is a Keep
    ForIter,         // `flag` is 1 for async
    ExceptMatch,     // `flag` is 1 for except*
    Case,            // `arg` indexes the patterns; `flag` is 1 if the subject stays for later cases

    // No successor.
    Return, Raise, Reraise, Unreachable,
    End,             // returns None; a graph has at most one
};
// clang-format on

// The edge of a Branch along which the tested value stays on the stack.
enum class Keep : std::uint8_t { Neither, IfTrue, IfFalse };

namespace function_part {
constexpr int kDefaults = 1;
constexpr int kKeywordDefaults = 2;
constexpr int kAnnotations = 4;
constexpr int kClosure = 8;
constexpr int kAnnotate = 16;
}  // namespace function_part

constexpr std::string_view kCommonBuiltins[] = {
    "AssertionError", "NotImplementedError", "tuple", "all", "any", "list", "set"};

struct Edge {
    NodeId to = kNoNode;
    // A no-op or jump on the way that has a line of its own: a `pass`, `break`, `continue` or `return`.
    // It only breaks ties between spellings.
    std::int32_t anchor = kNoInstruction;

    [[nodiscard]] bool marked() const { return anchor != kNoInstruction; }
};

struct Node {
    Op op = Op::Nop;
    std::uint8_t flag = 0;
    bool loop_encloses_region = false;  // a loop starts here, outside the `try` that also does
    std::int32_t arg = 0;
    std::int32_t aux = 0;
    Edge next;
    Edge jump;
    RegionId region = kNoRegion;
    std::int32_t depth = 0;  // of the stack before it runs
    std::int32_t instruction = 0;
    std::int32_t line = kNoLine;
    std::int32_t predecessors = 0;
    const Constant* constant = nullptr;

    [[nodiscard]] bool is(Op wanted, std::int32_t wanted_arg) const {
        return op == wanted && arg == wanted_arg;
    }
    [[nodiscard]] bool computes_value() const { return op < Op::Pop; }
    [[nodiscard]] bool forks() const { return op >= Op::Branch && op < Op::Return; }
    [[nodiscard]] bool exits() const { return op >= Op::Return; }
    [[nodiscard]] Keep keep() const { return static_cast<Keep>(flag); }
    [[nodiscard]] Scope scope() const { return static_cast<Scope>(flag); }
    [[nodiscard]] bool is_none() const { return op == Op::Constant && constant->kind == ConstantKind::None; }
};

enum class RegionKind : std::uint8_t {
    CatchAll,  // a handler that is none of the others, such as a `finally` whose copies do not match
    Except,
    ExceptStar,
    Finally,  // its copies are now RunFinally nodes
    With,
    Handling,  // the code of a handler, while its exception is the current one
    Raw,       // the handler receives the exception as a plain value
};

// The nodes that one handler protects.
struct Region {
    RegionKind kind = RegionKind::CatchAll;
    RegionId parent = kNoRegion;
    RegionId twin = kNoRegion;  // a try's Handling region, and the other way round
    NodeId handler = kNoNode;
    std::int32_t level = 1;
    std::int32_t depth = 0;  // of the stack that the handler starts with
};

struct Graph {
    using NumberPairs = std::vector<std::pair<std::int64_t, std::int64_t>>;

    Graph(const Code& code, std::span<const Instruction> instructions, Arena& scratch)
        : code(&code), instructions(instructions), scratch(&scratch), nodes(scratch), regions(scratch) {}

    const Code* code;
    std::span<const Instruction> instructions;
    Arena* scratch;  // holds the graph, and the tables that passes keep about it
    ArenaVector<Node> nodes;
    ArenaVector<Region> regions;
    std::vector<Expr*> patterns;
    // From 3.14, each copy of a `finally` numbers its annotations anew. These pairs were taken to be one.
    NumberPairs merged_annotations;
    NodeId entry = kNoNode;
    bool is_expression = false;  // the code of a lambda, a comprehension or an annotation
    bool reuses_values = false;  // by a Copy or a test of `match`, as chained comparisons and patterns do
    bool is_straight = true;     // no node forks, joins or has a handler

    Node& operator[](NodeId id) { return nodes[static_cast<std::size_t>(id)]; }
    const Node& operator[](NodeId id) const { return nodes[static_cast<std::size_t>(id)]; }
    [[nodiscard]] NodeId size() const { return static_cast<NodeId>(nodes.size()); }
    Region& region(RegionId id) { return regions[static_cast<std::size_t>(id)]; }
    [[nodiscard]] const Region& region(RegionId id) const { return regions[static_cast<std::size_t>(id)]; }

    // A value for each node.
    template <class T>
    [[nodiscard]] std::span<T> table(const T& initial = T{}) const {
        return scratch->array(nodes.size(), initial);
    }

    NodeId add(const Node& node) {
        nodes.push_back(node);
        return size() - 1;
    }

    // Adds a node on the `next` edge of another.
    NodeId insert_after(NodeId id, Op op, std::uint8_t flag = 0);

    [[nodiscard]] const Instruction& instruction(std::int32_t index) const {
        return instructions[static_cast<std::size_t>(index)];
    }
    [[nodiscard]] std::uint32_t offset(NodeId id) const {
        return instruction((*this)[id].instruction).offset;
    }

    // The variable or name that a Load, Store, Delete or attribute operation refers to.
    [[nodiscard]] std::string_view name(const Node& node) const;

    // The node that always runs after `id`, and only after it, under the same handler; or kNoNode.
    [[nodiscard]] NodeId follower(NodeId id) const;

    // The follower of `id` if it is that operation; or kNoNode. Takes kNoNode too, so that calls chain.
    [[nodiscard]] NodeId follower(NodeId id, Op op) const;
    [[nodiscard]] NodeId follower(NodeId id, Op op, std::int32_t arg) const;

    // The number in `__conditional_annotations__.add(3)`, if that starts at `id`; or kNoNode.
    [[nodiscard]] NodeId annotation_number(NodeId id) const;

    [[nodiscard]] bool encloses(RegionId outer, RegionId inner) const;

    // Counts edges from reachable nodes. The entry and each handler get one more; unreachable nodes have
    // none.
    void count_predecessors();
};

// Raised where a graph does not fit the shapes of source code. A more general tier then takes over.
class Unstructured : public BytecodeError {
  public:
    using BytecodeError::BytecodeError;
};

}  // namespace dynascope
