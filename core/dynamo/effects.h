// What a value reads, what a statement writes, and whether the one can move past the other.
// docs/frames.md lists the assumptions.
#pragma once

#include <optional>

#include "dynamo/folding.h"

namespace dynascope {

struct Write {
    enum class Kind : std::uint8_t {
        Local,      // the variable `name`
        Named,      // an attribute, global or cell called `name`, of any object
        ListItems,  // the items of the list at `path`
        Container,  // what Dynamo changes with a call, such as the contents of the dict at `path`
        Made,       // an object that the frame made
        Anything,
    };
    Kind kind = Kind::Anything;
    std::string_view name;
    PathId path = kNoPath;
};

struct Footprint {
    bool has_effect = false;  // it calls something, or is the user's code
    bool is_display = false;  // evaluating it twice would give two objects
    std::size_t size = 0;
    std::vector<std::string_view> locals;
    std::vector<const Expr*> reads;  // the globals, cells, attributes and items that could change
};

Footprint footprint_of(const Folding& folding, const Expr* value);

// Whether this one operation, its operands apart, gives the same at any time and does nothing else.
bool is_inert(const Folding& folding, const Expr* expr);
// Whether it is a global, cell, attribute or item that Dynamo reads.
bool is_guarded_read(const Expr* expr);

// What this one operation may write, if its value is used. Then, if a statement drops its value.
std::optional<Write> write_of_value(const Folding& folding, const Expr* expr);
std::optional<Write> write_of_statement(const Folding& folding, const Expr* expr);
// What a branch on this value may write.
std::optional<Write> write_of_test(const Expr* test);
// What assigning to or deleting this target may write.
Write write_of_target(const Folding& folding, const Stmt* statement, const Expr* target);

bool may_change(const Folding& folding, const Write& write, const Footprint& footprint);

}  // namespace dynascope
