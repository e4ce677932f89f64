// Equality of constants, by type and sign as well as by value.
#pragma once

#include "bytecode/code.h"
#include "verify/steps.h"

namespace dynascope {

// Code objects are never equal here: they are compared step by step.
bool same_constant(const Constant& a, const Constant& b, Strictness strictness);

}  // namespace dynascope
