#include "lift/outermost.h"

#include "lift/lifter.h"

namespace dynascope {
namespace {

Stmt* outermost_function(Job& job) {
    const Code& code = job.root;
    const Exprs parameters = parameters_of(job, code);
    const std::vector<std::string>& defaults = job.options.defaults;
    const std::size_t count = std::min<std::size_t>(defaults.size(), code.positional_count);
    for (std::size_t back = 1; back <= count; ++back) {
        parameters[code.positional_count - back]->items[1] =
            job.build.labelled(ExprKind::Verbatim, defaults[defaults.size() - back]);
    }
    for (const auto& [name, source] : job.options.keyword_defaults) {
        for (Expr* parameter : parameters.subspan(code.positional_count, code.keyword_only_count)) {
            if (parameter->text == name) parameter->items[1] = job.build.labelled(ExprKind::Verbatim, source);
        }
    }
    order_for_source(parameters);
    Stmt* function = job.build.stmt(StmtKind::Function);
    function->items = job.arena.array<Expr*>(parameters.size() + 1);
    std::ranges::copy(parameters, function->items.begin() + 1);
    function->op = code.has(code_flag::kCoroutine | code_flag::kAsyncGenerator) ? 1 : 0;
    function->body = decompile_body(job, code, UnitKind::Function, nullptr, 0);
    return function;
}

Block outermost(Job& job) {
    const Code& code = job.root;
    const bool is_function = code.has(code_flag::kOptimized);
    if (!is_function && code.name.starts_with('<'))
        return decompile_body(job, code, UnitKind::Module, nullptr, 0);
    Stmt* definition = is_function ? outermost_function(job) : job.build.stmt(StmtKind::Class);
    if (!is_function) definition->body = decompile_body(job, code, UnitKind::Class, nullptr, 0);
    definition->text = job.respell(job.options.name.empty() ? code.name : job.options.name);
    return job.arena.copy({definition});
}

}  // namespace

Block decompile_outermost(std::unique_ptr<Job>& job, const Code& code, const Options& options) {
    for (const bool tests_bodies : {false, true}) {
        job = std::make_unique<Job>(code, options, tests_bodies);
        try {
            const Block module = outermost(*job);
            Printed printed = job->print(module);
            job->result.text = std::move(printed.text);
            job->result.marks = std::move(printed.marks);
            return module;
        } catch (const BytecodeError& error) {
            job->result = {.text = "raise NotImplementedError(\"dynascope could not decompile this code\")\n",
                           .failures = {{std::string(code.qualified_name), error.offset(), error.what()}}};
        }
    }
    return {};
}

}  // namespace dynascope
