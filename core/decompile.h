// The decompiler's entry point. It holds no state, so threads may call it at once.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "bytecode/code.h"
#include "syntax/printer.h"

namespace dynascope {

using TextPairs = std::vector<std::pair<std::string, std::string>>;

struct Options {
    std::string name;                   // of the outermost `def`, if not the code's own
    std::vector<std::string> defaults;  // the source of its positional defaults
    TextPairs keyword_defaults;         // name and source
    TextPairs renamed_globals;          // real name and printed name
    bool is_rewritten = false;  // by Dynamo. Without this, its frames are known by the globals that they use
    std::vector<std::string> users_locals;  // of the code that it rewrote, if they are known
    std::vector<std::string> print_after;   // the passes whose results go into `Decompiled::trace`
    bool checks_passes = false;             // throws BrokenInvariant, as debug and fuzzing builds always do
};

// A function, class or module whose body could not be decompiled. It is printed as a body that raises.
struct Failure {
    std::string name;  // qualified
    std::uint32_t offset = 0;
    std::string cause;
};

// Where the outermost code holds the value that the text assigns to one of our temporaries: just before
// the instruction at `offset` runs, `depth` slots down the stack (1 is the top). One name may have several.
// A depth of 0 means the method that the instruction loads, which no one slot holds.
struct Temporary {
    std::string name;
    std::uint32_t offset = 0;
    std::uint32_t depth = 0;
    std::int32_t item = -1;  // if the value is that item of the sequence in the slot
};

struct Decompiled {
    std::string text;
    std::vector<LineMark> marks;  // for the statements of the outermost code alone
    std::vector<Temporary> temporaries;
    std::vector<Failure> failures;
    std::string trace;
};

// A function's code gives one `def`, a class body's a `class`, and a module's a module.
// A frame that Dynamo rewrote is folded, as far as that can be without its live objects.
// Faults in the input are reported in `failures`, not thrown.
Decompiled decompile(const Code& code, const Options& options = {});

}  // namespace dynascope
