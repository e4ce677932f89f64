#include "profile/timeline.h"

#include <algorithm>
#include <ranges>
#include <utility>

namespace dynascope::profile {

std::size_t Timeline::push(const Level& level, Nanoseconds now) {
    levels_.push_back(level);
    segments_.push_back({level.spot, now, true});
    return levels_.size();
}

void Timeline::go_on(Nanoseconds now) {
    segments_.push_back({is_idle() ? Spot{} : levels_.back().spot, now, false});
}

void Timeline::begin_call(Site function, const void* caller, Nanoseconds now) {
    if (is_idle()) stretch = {.root = {function, false}};
    push({.kind = Kind::call, .spot = {function}, .caller = caller}, now);
}

void Timeline::begin_backward(Nanoseconds now) {
    stretch = {.root = {stretch.root.function, true}};
    push({.kind = Kind::call, .spot = {eager_backward}}, now);
}

bool Timeline::ends_call(const void* caller) {
    const auto call =
        std::find_if(levels_.rbegin(), levels_.rend(), [](const Level& l) { return l.kind == Kind::call; });
    return call != levels_.rend() && call->caller == caller && std::exchange(call->has_started, true);
}

void Timeline::end_call(Nanoseconds now) {
    while (!is_idle() && levels_.back().kind != Kind::call) levels_.pop_back();
    if (!is_idle()) levels_.pop_back();
    go_on(now);
}

bool Timeline::is_looking_up(const Entry& entry) const {
    return segments_.back().spot.site == entry.fallback;
}

// The frame that hands over to a resume function has ended, and so has all that it called.
void Timeline::open_frame(const Entry& entry) {
    for (std::size_t i = levels_.size(); i > 0 && levels_[i - 1].kind == Kind::frame; --i) {
        if (levels_[i - 1].entry->family == entry.family) {
            levels_.resize(i - 1);
            break;
        }
        if (!entry.is_resume) break;
    }
    if (levels_.size() >= most_frames && levels_.back().kind == Kind::frame) levels_.pop_back();
    levels_.push_back({.kind = Kind::frame, .spot = {entry.fallback}, .entry = &entry});
}

// Until an entry is taken, the time counts as eager. The next check or `take` shows that it went to guards.
void Timeline::check(const Entry& entry, Nanoseconds now) {
    if (is_looking_up(entry) && &entry != first_checked_ && segments_.back().is_new_run) {
        segments_.back().spot.site = entry.guards;
        segments_.back().is_new_run = false;
    } else {
        first_checked_ = &entry;
        open_frame(entry);
    }
    segments_.push_back({{entry.fallback}, now, true});
}

void Timeline::take(const Entry& entry, Nanoseconds now) {
    if (is_looking_up(entry)) {
        // Pauses may have cut the look-up into several segments.
        for (Segment& segment : std::views::reverse(segments_)) {
            if (segment.spot.site == unmeasured || segment.spot.site == compiling) continue;
            if (segment.spot.site != entry.fallback) break;
            segment.spot.site = entry.guards;
            if (segment.is_new_run) break;
        }
    } else {
        open_frame(entry);
    }
    levels_.back() = {.kind = Kind::frame, .spot = {entry.frame}, .entry = &entry};
    segments_.push_back({{entry.frame}, now, true});
    if (!entry.has_graph) {
        after_graph();
        segments_.push_back({levels_.back().spot, now, entry.at_break != 0});
    }
}

void Timeline::after_graph() {
    Level& frame = levels_.back();
    if (frame.entry->at_break != 0) {
        frame.spot = {frame.entry->at_break};
    } else {
        levels_.pop_back();
    }
}

std::size_t Timeline::enter_graph(Site graph, const Entry* entry, Nanoseconds now) {
    if (entry != nullptr && levels_.back().spot.site != entry->frame) take(*entry, now);  // No guards ran.
    return push({.kind = Kind::graph, .spot = {graph}, .entry = entry}, now);
}

std::size_t Timeline::enter_kernel(Site kernel, Nanoseconds now) {
    Level& graph = levels_.back();
    const std::uint32_t ordinal = graph.kernels++;
    return push({.kind = Kind::kernel, .spot = {kernel, graph.spot.site, ordinal}}, now);
}

std::size_t Timeline::enter_pause(Site site, Nanoseconds now) {
    if (site == compiling) {
        stretch.is_warm_up = true;
        // All the guards failed, but nothing ran eagerly.
        const Entry* entry = levels_.back().kind == Kind::frame ? levels_.back().entry : nullptr;
        if (entry != nullptr && is_looking_up(*entry)) segments_.back().spot.site = entry->guards;
    }
    return push({.kind = Kind::pause, .spot = {site}}, now);
}

void Timeline::leave(std::size_t mark, Nanoseconds now) {
    if (mark == 0 || mark > levels_.size()) return;
    const Level left = levels_[mark - 1];
    levels_.resize(mark - 1);
    const bool ends_graph = left.entry != nullptr && !is_idle() && levels_.back().entry == left.entry;
    if (ends_graph) after_graph();
    go_on(now);
    segments_.back().is_new_run = ends_graph && left.entry->at_break != 0;
}

void Timeline::hand_over(Tally& tally, Nanoseconds now) {
    stretch.ends_call = is_idle();
    if (!is_idle()) go_on(now);
    if (rested_after_ && stretch.begins_call)
        tally.add_pause(*rested_after_, segments_.front().start - rested_since_);
    rested_after_.reset();
    if (is_idle() && !stretch.is_warm_up) rested_after_ = stretch.root;
    rested_since_ = now;
    tally.add(stretch, segments_);
    segments_.clear();
    if (!is_idle()) {
        stretch = {.root = stretch.root, .begins_call = false};
        go_on(now);
    }
}

}  // namespace dynascope::profile
