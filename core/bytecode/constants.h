// Equality of constants, by type and sign as well as by value.
#pragma once

#include "bytecode/code.h"

namespace dynascope {

// How much of a step's constant has to agree.
enum class Strictness : std::uint8_t {
    Whole,
    AnyValue,  // a class's line number
    AnyOrder,  // a class's attribute names, which some releases collect in a set
    LastName,  // a qualified name, outside the scopes that it names
};

// Code objects are never equal here: they are compared step by step.
bool same_constant(const Constant& a, const Constant& b, Strictness strictness);

}  // namespace dynascope
