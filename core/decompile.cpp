#include "decompile.h"

#include "dynamo/frame.h"
#include "lift/outermost.h"

namespace dynascope {

Decompiled decompile(const Code& code, const Options& options) {
    if (options.is_rewritten || looks_rewritten(code)) {
        RewrittenFrame frame(code, options);
        std::optional<Folded> folded =
            frame.fold({.shares_globals = true, .runs_setters = true});  // for all that is known
        if (folded) return std::move(folded->source);
        return frame.literal();
    }
    std::unique_ptr<Job> job;
    decompile_outermost(job, code, options);
    return std::move(job->result);
}

}  // namespace dynascope
