// A frame that Dynamo rewrote, decompiled once, with both of its texts.
#pragma once

#include <memory>
#include <optional>
#include <span>

#include "decompile.h"
#include "dynamo/facts.h"
#include "dynamo/paths.h"

namespace dynascope {

struct Folding;
class Job;

struct Folded {
    Decompiled source;
    std::vector<std::string> imports;  // the names in `Facts::imports` that the text uses
};

class RewrittenFrame {
  public:
    // `code` must outlive this. Faults in it are reported in the literal text's `failures`.
    RewrittenFrame(const Code& code, Options options);
    ~RewrittenFrame();
    RewrittenFrame(const RewrittenFrame&) = delete;
    RewrittenFrame& operator=(const RewrittenFrame&) = delete;

    // One statement for each thing that the bytecode does.
    [[nodiscard]] const Decompiled& literal() const { return literal_; }

    // What facts could be of use about.
    [[nodiscard]] std::span<const Path> paths() const;
    [[nodiscard]] std::span<const HelperStore> helper_stores() const;
    // Of the first instruction that may be the user's own.
    [[nodiscard]] std::optional<std::uint32_t> users_offset() const;

    // The text as a person would write it. Nothing if the code is beyond that, or on a second call.
    std::optional<Folded> fold(const Facts& facts);

  private:
    Options options_;
    std::unique_ptr<Job> job_;
    std::unique_ptr<Folding> folding_;
    Decompiled literal_;
};

}  // namespace dynascope
