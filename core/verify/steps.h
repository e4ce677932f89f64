// A code object as a graph of plain steps, free of whatever its layout and its line breaks decide.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "bytecode/constants.h"
#include "bytecode/decode.h"

namespace dynascope {

constexpr std::int32_t kNoStep = -1;

struct Step {
    Opcode opcode{};
    Strictness strictness = Strictness::Whole;
    bool handler_lasti = false;
    std::uint32_t handler_depth = 0;
    std::uint32_t arg = 0;  // a number, a variable's index, or the flags beside a name
    std::string_view name;
    const Constant* constant = nullptr;
    std::uint32_t offset = 0;
    std::int32_t next = kNoStep;
    std::int32_t jump = kNoStep;
    std::int32_t handler = kNoStep;
};

struct StepGraph {
    std::vector<Step> steps;
    std::int32_t entry = kNoStep;
};

// A `fragment` is, or lies within, a function or class that is compared without its module.
// Throws BytecodeError.
StepGraph build_steps(const Code& code, bool fragment);

std::string describe(const Code& code, const Step& step);

}  // namespace dynascope
