// Where paths meet, one state stands for all that arrive. That bounds the proof of branches and loops.
#pragma once

#include <map>
#include <unordered_set>

#include "prove/matching.h"
#include "prove/program.h"
#include "prove/state.h"

namespace dynascope::proving {

class Joins {
  public:
    Joins(Terms& terms, Matcher& matcher, const Program& original, const Program& text)
        : terms_(terms), matcher_(matcher), original_(original), text_(text) {}

    // False if the state is a case of one that is being proven already. Otherwise it may be made more
    // general.
    bool admit(State& state);

  private:
    struct Join {
        State state;
        std::unordered_set<Term> variables;  // the terms in it that stand for anything
    };

    bool hide_changed_objects(State& known, State& state);
    void hide(State& state, const std::vector<Term>& of_original, const std::vector<Term>& of_text);
    bool generalise(Join& join, State& state);

    Terms& terms_;
    Matcher& matcher_;
    const Program& original_;
    const Program& text_;
    std::map<std::vector<std::int64_t>, Join> joins_;
};

}  // namespace dynascope::proving
