// Decides whether a value of the original's and a value of the text's are the same.
#pragma once

#include <map>
#include <utility>
#include <vector>

#include "prove/state.h"

namespace dynascope::proving {

// Two objects match if their contents do. They then escape as one, so that each has one partner for good.
class Matcher {
  public:
    explicit Matcher(Terms& terms) : terms_(terms) {}

    // If they differ, the heap is left as it was.
    bool match(Heap& heap, Term original, Term text);
    // The places in the heap of the objects that escaped in the last match.
    [[nodiscard]] const std::vector<std::size_t>& escaped() const { return escaped_; }

  private:
    bool same(Heap& heap, Term original, Term text, int depth);
    bool same_objects(Heap& heap, Term original, Term text, int depth);
    bool same_code(Term original, Term text);

    Terms& terms_;
    std::vector<std::size_t> escaped_;
    std::map<std::pair<Term, Term>, bool> codes_;
};

}  // namespace dynascope::proving
