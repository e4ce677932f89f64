// State that spans all the code objects of one call.
#include "lift/unit.h"

namespace dynascope {
namespace {

bool calls_resume_function(const Code& code) {
    const auto is_code = [](const Constant* constant) {
        return constant->code != nullptr && constant->code->name.starts_with("torch_dynamo_resume_in_");
    };
    return std::ranges::any_of(code.constants, is_code) ||
           std::ranges::any_of(code.names,
                               [](std::string_view name) { return name.starts_with("__resume_at_"); });
}

std::size_t total_size(const Code& code, std::unordered_set<const Code*>& seen) {
    std::size_t size = code.instructions.size();
    for (const Constant* constant : code.constants) {
        if (constant->code != nullptr && seen.insert(constant->code).second)
            size += total_size(*constant->code, seen);
    }
    return size;
}

}  // namespace

bool is_generated_global(std::string_view name) {
    return name.starts_with("__compiled_fn_") || name.starts_with("__resume_at_") ||
           name.starts_with("__builtins_dict_") || (name.starts_with("__import_") && name != "__import__");
}

bool looks_rewritten(const Code& code) {
    if (!code.has(code_flag::kOptimized)) return false;
    const auto is_resumed = [](const Constant* constant) {
        return constant->code != nullptr && constant->code->name.starts_with("torch_dynamo_resume_in_");
    };
    // A person may well call a function `__import_module`, so that prefix alone is no evidence.
    const auto is_evidence = [](std::string_view name) {
        return is_generated_global(name) &&
               (!name.starts_with("__import_") || name.starts_with("__import_torch"));
    };
    return std::ranges::any_of(code.names, is_evidence) || std::ranges::any_of(code.constants, is_resumed);
}

Job::Job(const Code& root, const Options& options, bool tests_bodies)
    : root(root),
      options(options),
      is_rewritten(options.is_rewritten || looks_rewritten(root)),
      is_dynamo(is_rewritten || root.name.starts_with("torch_dynamo_resume_in_")),
      resumes(is_rewritten && calls_resume_function(root)),
      tests_bodies(tests_bodies) {}

// Most jobs fit the allowance, and never need to measure their input.
void Job::extend_budget() {
    constexpr std::size_t kStepsPerByte = 32;
    if (budget_ == kAllowance) {
        std::unordered_set<const Code*> seen;
        budget_ += kStepsPerByte * (total_size(root, seen) + 1);
    }
    if (spent > budget_) throw BytecodeError("the source would be out of all proportion to the bytecode", 0);
}

void Job::collect_names(const Code& code) {
    if (!collected_.insert(&code).second) return;
    names_.insert(code.names.begin(), code.names.end());
    for (const Variable& variable : code.variables) names_.insert(variable.name);
    for (const Constant* constant : code.constants) {
        if (constant->code != nullptr) collect_names(*constant->code);
    }
}

bool Job::uses_name(std::string_view name) {
    collect_names(root);
    return names_.contains(name);
}

// Any module may rebind a builtin. The text of a frame of Dynamo's is there to be read and not run, so it
// takes the bare name and says so.
Printed Job::print(Block module) {
    return dynascope::print(module, root.version,
                            [this](std::string_view name) { return is_dynamo && !uses_name(name); });
}

std::string_view Job::respell(std::string_view name) {
    if (is_identifier(name)) return name;
    std::string_view& known = spellings_[name];
    if (!known.empty()) return known;
    std::string plain;
    for (const char c : name) {
        const bool is_plain = (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9');
        if (is_plain || (!plain.ends_with('_') && c != '<' && c != '>')) plain += is_plain ? c : '_';
    }
    if (plain.empty() || (plain[0] >= '0' && plain[0] <= '9')) plain.insert(0, "_");
    std::string spelled = is_identifier(plain) ? plain : plain + '_';
    for (int suffix = 2; uses_name(spelled); ++suffix) spelled = plain + '_' + std::to_string(suffix);
    known = arena.text(spelled);
    names_.insert(known);
    return known;
}

std::string_view Job::fresh_name(std::string_view stem, std::int32_t& counter) {
    std::string name;
    do {
        name = std::string(stem) + '_' + std::to_string(counter++);
    } while (uses_name(name));
    return arena.text(name);
}

}  // namespace dynascope
