// A frame's writes, and each definition and use of its variables, in the order that they happen.
#pragma once

#include "dynamo/effects.h"

namespace dynascope {

// A moment is the number of writes before it.
using Moment = std::size_t;

struct Use {
    Expr** place = nullptr;
    Moment moment = 0;  // in a loop, the moment at which the loop ends
    bool repeats = false;
};

struct Definition {
    Stmt* statement = nullptr;
    Moment moment = 0;
    std::vector<Use> uses;
};

struct TimedWrite : Write {
    Moment until = SIZE_MAX;  // in a branch that returns, the last moment in that branch
};

struct Timeline {
    std::vector<TimedWrite> writes;
    // Outside any loop, of the variables that are set only there, and whose every use is known.
    std::vector<Definition> definitions;
    // Variables that an uncommon construct mentions. They may change at any time.
    std::unordered_set<std::string_view> untracked;
};

Timeline timeline_of(const Folding& folding);

}  // namespace dynascope
