// The passes by name, and what happens between them: printing on request, and checking invariants.
#pragma once

#include <span>
#include <stdexcept>
#include <string_view>

#include "syntax/tree.h"

namespace dynascope {

struct Graph;
class Job;
class Unit;

// A pass left its graph or tree in a state that later passes do not expect. It is a fault of ours, so no tier
// catches it.
class BrokenInvariant : public std::logic_error {
  public:
    using std::logic_error::logic_error;
};

// In the order in which they run.
std::span<const std::string_view> pass_names();

// Call one of these after each pass, with a name from pass_names().
void after_pass(Unit& unit, std::string_view pass, const Graph& graph);
void after_pass(Unit& unit, std::string_view pass, Block body);
void after_pass(Job& job, std::string_view pass, Block body);  // on the outermost code

// Says in the trace why a tier gave up on this code, if any pass is being printed.
void trace_misfit(Job& job, const Code& code, std::string_view reason);

}  // namespace dynascope
