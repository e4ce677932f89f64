// Makes a code object steppable in its decompiled text, without changing what it does.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "bytecode/assemble.h"
#include "decompile.h"

namespace dynascope {

struct Remapped {
    Assembled bytes;
    std::int32_t first_line = 0;
    std::vector<std::string> new_locals;  // to follow the code's own
    bool has_copies = false;
    std::uint32_t item_count = 0;
};

// The instructions keep their order and take the lines of `source`, whose text starts at `first_line`.
// Each temporary becomes a local. Its value is copied there only while a flag is true, since a copy keeps the
// value alive. So is each of `imports`, from that attribute of a holder.
// If there are copies, the caller adds two stack slots, `imports` to the names, and to the constants the
// flag, the holder, and the numbers below `item_count`. Throws BytecodeError.
Remapped remap(const Code& code, const Decompiled& source, std::int32_t first_line,
               std::span<const std::string> imports = {});

}  // namespace dynascope
