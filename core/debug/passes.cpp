#include "debug/passes.h"

#include "bytecode/listing.h"
#include "debug/invariants.h"
#include "debug/ir_text.h"
#include "lift/unit.h"

namespace dynascope {
namespace {

// clang-format off
constexpr std::string_view kPassNames[] = {
    "lower", "merge-copies", "fold-finally", "merge-cleanups", "find-patterns", "collapse",
    "structure", "dispatch", "polish", "tidy", "restore-annotations", "declare",
    "drop-bookkeeping", "propagate-values", "inline-break", "inline-calls", "unpack-results",
    "adopt-variables", "respell", "add-comments", "choose-names",
};
// clang-format on

#ifdef DYNASCOPE_CHECK_PASSES
constexpr bool kAlwaysChecks = true;
#else
constexpr bool kAlwaysChecks = false;
#endif

std::string title(const Code& code) {
    return "== " + printable(code.qualified_name) + " (line " + std::to_string(code.first_line) + ')';
}

template <class Form>
void inspect(Job& job, const Code& code, std::string_view pass, const Form& form) {
    const Options& options = job.options;
    if (!kAlwaysChecks && !options.checks_passes && options.print_after.empty()) return;
    if (std::ranges::find(kPassNames, pass) == std::end(kPassNames))
        throw BrokenInvariant("pass_names() lacks " + std::string(pass));
    const auto heading = [&] { return title(code) + " after " + std::string(pass); };
    if (std::ranges::find(options.print_after, pass) != options.print_after.end())
        job.result.trace += heading() + '\n' + ir_text(form);
    if (const std::optional<std::string> fault = find_fault(form))
        throw BrokenInvariant(heading() + ": " + *fault + '\n' + ir_text(form));
}

}  // namespace

std::span<const std::string_view> pass_names() { return kPassNames; }

void after_pass(Unit& unit, std::string_view pass, const Graph& graph) {
    inspect(unit.job, unit.code, pass, graph);
}

void after_pass(Unit& unit, std::string_view pass, Block body) { inspect(unit.job, unit.code, pass, body); }

void after_pass(Job& job, std::string_view pass, Block body) { inspect(job, job.root, pass, body); }

void trace_misfit(Job& job, const Code& code, std::string_view reason) {
    if (!job.options.print_after.empty())
        job.result.trace += title(code) + " does not fit this tier. " + std::string(reason) + '\n';
}

}  // namespace dynascope
