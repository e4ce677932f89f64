// Where in the user's function a resume function goes on.
#pragma once

#include <string>

#include "bytecode/decode.h"

namespace dynascope {

struct Resumption {
    std::int32_t line = kNoLine;
    std::string stores;  // the variable that takes the top of the stack at once, if one does
};

// Throws BytecodeError.
Resumption find_resumption(const Code& resume);

}  // namespace dynascope
