// From 3.14 an annotation within a `finally` is deferred once for each copy that the compiler made of that
// block.
#pragma once

#include "lift/unit.h"

namespace dynascope {

// Whether the statement only stands for the deferred annotation that it switches on, whose number is
// `items[1]`.
inline bool is_switch(const Stmt* statement) {
    return statement->kind == StmtKind::Annotated && statement->items[0] == nullptr;
}

// Leaves the unit the one that its body switches on. Throws BytecodeError if folded copies differ.
void drop_copied_annotations(Unit& unit, const Graph& graph, Block body);

}  // namespace dynascope
