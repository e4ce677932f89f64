// The syntax tree. Nodes live in an arena and share one shape, so that passes can walk them generically.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "bytecode/code.h"

namespace dynascope {

constexpr std::uint32_t kNoOffset = UINT32_MAX;

struct Expr;
struct Stmt;
using Exprs = std::span<Expr*>;
using Block = std::span<Stmt*>;

// In the order of BINARY_OP's argument.
enum class BinaryOp : std::uint8_t {
    Add,
    And,
    FloorDivide,
    LeftShift,
    MatrixMultiply,
    Multiply,
    Remainder,
    Or,
    Power,
    RightShift,
    Subtract,
    Divide,
    Xor,
};
// The first six are in the order of COMPARE_OP's argument.
enum class CompareOp : std::uint8_t {
    Less,
    LessEqual,
    Equal,
    NotEqual,
    Greater,
    GreaterEqual,
    Is,
    IsNot,
    In,
    NotIn
};
enum class UnaryOp : std::uint8_t { Plus, Minus, Invert, Not };
enum class Conversion : std::uint8_t { None, Str, Repr, Ascii };
enum class Scope : std::uint8_t { Local, Cell, Global, Namespace, Temporary };
enum class ParameterKind : std::uint8_t { PositionalOnly, Positional, VarArgs, KeywordOnly, VarKeywords };
enum class TypeParameterKind : std::uint8_t { Plain, Tuple, Spec };  // T, *T, **T

// Each comment lists `items`; a question mark means that the item may be null.
enum class ExprKind : std::uint8_t {
    Constant,       // `constant`, for which has_literal() holds
    Opaque,         // `text` spells `constant`, whose repr belongs in a comment at the end of the line
    Verbatim,       // `text` is the source of a whole expression
    Name,           // `text`; `op` is a Scope
    Builtin,        // `text`; the interpreter's own, whatever the program binds to that name
    Attribute,      // object; `text`
    Subscript,      // object, index
    Slice,          // start?, stop?, and optionally step?; only as an index or directly in an index's tuple
    Call,           // callee, then arguments as written, among them Starred, Keyword and DoubleStarred
    Keyword,        // value; `text`
    Starred,        // value
    DoubleStarred,  // value
    Tuple,
    List,
    Set,
    Dict,               // Pair and DoubleStarred items
    Pair,               // key, value
    Unary,              // operand; `op` is a UnaryOp
    Binary,             // left, right; `op` is a BinaryOp
    And,                // two or more operands
    Or,                 // two or more operands
    Compare,            // first operand, then one or more Comparison items
    Comparison,         // right operand; `op` is a CompareOp
    IfElse,             // test, value if true, value if false
    Walrus,             // value, Name
    Await,              // value
    Yield,              // nothing, or the value
    YieldFrom,          // value
    Lambda,             // body, then Parameter items
    Parameter,          // annotation?, default?; `text`; `op` is a ParameterKind
    TypeParameter,      // bound?, default?; `text`; `op` is a TypeParameterKind
    ListComprehension,  // element (maybe Starred), then For and If clauses
    SetComprehension,
    DictComprehension,  // the element is a Pair or a DoubleStarred
    Generator,
    For,         // iterable, target; `op` is 1 for `async for`
    If,          // test
    FString,     // Constant strings and Field items
    TString,     // Constant strings and Field items
    Field,       // value, and optionally an FString as its format; `op` is a Conversion.
                 // In a t-string, `text` is the exact source of the value.
    WithItem,    // manager, target?
    Alias,       // the Name bound; `text` is what is imported. No `as` is needed when the Name is `text`, or
                 // when `op` is 1, which marks `import a.b` binding `a`. A star has `text` "*" and no items.
    MatchValue,  // a literal or dotted name; None, True and False too
    MatchAs,     // pattern?, Name?; with neither, the wildcard
    MatchStar,   // Name?
    MatchSequence,  // patterns
    MatchMapping,   // Pair items of key and pattern, then optionally a DoubleStarred Name
    MatchClass,     // class, then patterns and Keyword patterns
    MatchOr,        // patterns

    // What follows exists only while values are lifted; the printer refuses it.
    FirstInternal,
    Marker = FirstInternal,  // a loop's iterator or a match's subject, which the statement itself holds
    Cell,                    // the cell of the variable `text`
    ClassBuilder,
    CodeObject,  // `constant`
    Closure,     // CodeObject, then a value or null for each function_part
    Definition,  // a finished `def`, `class` or `type` that awaits its decorators and its name
    Iterator,    // iterable; `op` is 1 for async
    Converted,   // value; `op` is a Conversion
    OnlyItem,    // value
    Link,        // a Compare that the next comparison continues
};

struct Expr {
    ExprKind kind = ExprKind::Constant;
    std::uint8_t op = 0;
    bool has_identifier = false;  // `text` is known to be one, so the printer need not check
    std::uint8_t marks = 0;       // the lifter's own
    std::uint16_t height = 0;     // the lifter's own
    std::int32_t node = -1;       // the lifter's own
    std::string_view text;
    const Constant* constant = nullptr;
    Exprs items;
};

// Each comment lists `items`, as above.
enum class StmtKind : std::uint8_t {
    Expression,  // value
    Docstring,   // a Constant string, printed so that its compiled value is exactly that string
    Assign,      // value, then one or more targets
    Augmented,   // target, value; `op` is a BinaryOp
    Annotated,   // target, annotation, value?; `op` is 1 when a Name target must be in parentheses
    Delete,      // targets
    Return,      // nothing, or the value
    Raise,       // up to two: exception, cause
    Assert,      // test, and optionally the message
    Pass,
    Break,
    Continue,
    Global,      // Names
    Nonlocal,    // Names
    Import,      // Alias items; `op` is 1 for `lazy`
    ImportFrom,  // Alias items; `text` is the module with its leading dots; `op` is 1 for `lazy`
    If,          // test; `body`, `orelse`
    While,       // test; `body`, `orelse`
    For,         // iterable, target; `body`, `orelse`; `op` is 1 for `async`
    With,        // WithItem items; `body`; `op` is 1 for `async`
    Try,         // `body`, `clauses` (Except), `orelse`, `finally`; `op` is 1 for `except*`
    Except,      // up to two: type, Name; `body`
    Match,       // subject; `clauses` (Case)
    Case,        // pattern, and optionally the guard; `body`
    Function,    // return annotation?, then Parameter items; `text`, `body`; `op` is 1 for `async`
    Class,       // arguments as in a Call; `text`, `body`
    TypeAlias,   // value; `text`
    Comment,     // `text`, any number of lines of any bytes
};

// An empty `body` prints as `pass`, and so does an empty `finally` of a Try without clauses.
struct Stmt {
    StmtKind kind = StmtKind::Pass;
    std::uint8_t op = 0;
    std::uint32_t offset = kNoOffset;  // of the last instruction that the statement's first line stands for
    std::string_view text;
    Exprs items;
    Block body;
    Block clauses;
    Block orelse;
    Block finally;
    Exprs decorators;       // Function and Class
    Exprs type_parameters;  // Function, Class and TypeAlias
};

}  // namespace dynascope
