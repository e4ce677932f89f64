// Runs the folding passes.
#include "dynamo/frame.h"

#include "debug/passes.h"
#include "dynamo/folding.h"
#include "lift/outermost.h"

namespace dynascope {
namespace {

// The table of names would not do: it still has all those of the original code.
bool is_in_use(const Folding& folding, std::string_view name) {
    bool is_mentioned = std::ranges::count(folding.job.root.variables, name, &Variable::name) > 0;
    for_each_statement(folding.body(), [&](Stmt* statement) {
        is_mentioned = is_mentioned || (opens_scope(statement) && folding.job.uses_name(name));
        for_each_expr(statement,
                      [&](const Expr* expr) { is_mentioned = is_mentioned || is_named(expr, name); });
    });
    return is_mentioned;
}

}  // namespace

RewrittenFrame::RewrittenFrame(const Code& code, Options options) : options_(std::move(options)) {
    const Block module = decompile_outermost(job_, code, options_);
    literal_ = job_->result;
    if (!literal_.failures.empty() || module.size() != 1) return;
    auto folding = std::make_unique<Folding>(Folding{.job = *job_});
    try {
        if (!survey(*folding, module[0])) return;
        trace_paths(*folding);
        folding_ = std::move(folding);
    } catch (const BytecodeError&) {
        return;  // It is too deep or too large, and keeps its literal text.
    }
}

RewrittenFrame::~RewrittenFrame() = default;

std::span<const Path> RewrittenFrame::paths() const {
    return folding_ ? std::span(folding_->paths.all()) : std::span<const Path>();
}

std::span<const HelperStore> RewrittenFrame::helper_stores() const {
    return folding_ ? std::span(folding_->helper_stores) : std::span<const HelperStore>();
}

std::optional<std::uint32_t> RewrittenFrame::users_offset() const {
    if (!folding_ || folding_->users_offset == kNoOffset) return std::nullopt;
    return folding_->users_offset;
}

std::optional<Folded> RewrittenFrame::fold(const Facts& facts) {
    constexpr std::size_t kColumns = 110;
    const std::unique_ptr<Folding> folding = std::move(folding_);
    if (!folding) return std::nullopt;
    folding->facts = &facts;
    Folded folded;
    const auto run = [&](std::string_view name, const auto& pass) {
        pass(*folding);
        after_pass(*job_, name, folding->body());
    };
    try {
        run("drop-bookkeeping", drop_bookkeeping);
        run("propagate-values", propagate_values);
        run("inline-break", inline_break);
        run("inline-calls", inline_calls);
        run("unpack-results", unpack_results);
        run("adopt-variables", adopt_variables);
        run("respell", respell);
        run("add-comments", add_comments);
        run("choose-names", [&](Folding& each) { folded.source.temporaries = choose_names(each); });
        const auto may_be_bare = [&](std::string_view name) { return !is_in_use(*folding, name); };
        Printed printed =
            print(job_->arena.copy({folding->function}), job_->root.version, may_be_bare, kColumns);
        folded.source.text = std::move(printed.text);
        folded.source.marks = std::move(printed.marks);
    } catch (const BytecodeError&) {
        return std::nullopt;
    }
    folded.source.trace = std::move(job_->result.trace);
    folded.imports = std::move(folding->imports);
    return folded;
}

}  // namespace dynascope
