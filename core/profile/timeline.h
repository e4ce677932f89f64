// Cuts one thread's calls of compiled code into segments, from the few moments that torch lets us see.
//
// The end of a frame is not among them. A frame is taken to end with its graph, or, if it has a graph
// break, to run eagerly until one of its resume functions is looked up.
#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "profile/tally.h"

namespace dynascope::profile {

// A cache entry.
struct Entry {
    Site frame = 0;
    Site guards = 0;    // This and the next are shared by all entries of one code object.
    Site fallback = 0;  // Running it eagerly, when no entry fits.
    Site at_break = 0;  // Zero if it has no graph break.
    Site family = 0;    // Equal for a function and its resume functions.
    bool is_resume = false;
    bool has_graph = false;
};

class Timeline {
  public:
    static constexpr std::size_t most_segments = 1 << 15;
    static constexpr std::size_t most_frames = 64;

    // `caller` tells the call's end from that of any other.
    void begin_call(Site function, const void* caller, Nanoseconds now);
    void begin_backward(Nanoseconds now);
    // The first time that the innermost call's `caller` asks, it is only starting.
    [[nodiscard]] bool ends_call(const void* caller);
    void end_call(Nanoseconds now);

    void check(const Entry& entry, Nanoseconds now);
    void take(const Entry& entry, Nanoseconds now);

    // These give a mark for `leave`. A backward graph has no entry.
    std::size_t enter_graph(Site graph, const Entry* entry, Nanoseconds now);
    std::size_t enter_kernel(Site kernel, Nanoseconds now);
    std::size_t enter_pause(Site site, Nanoseconds now);
    void leave(std::size_t mark, Nanoseconds now);

    [[nodiscard]] bool is_idle() const { return levels_.empty(); }
    [[nodiscard]] bool is_measuring() const { return !is_idle() && levels_.back().kind != Kind::pause; }
    [[nodiscard]] bool has_started() const { return !is_idle() && levels_.front().has_started; }
    [[nodiscard]] bool is_in_graph() const { return !is_idle() && levels_.back().kind == Kind::graph; }
    [[nodiscard]] bool is_full() const { return segments_.size() >= 2 * most_segments; }
    [[nodiscard]] const std::vector<Segment>& segments() const { return segments_; }

    // After a call has ended, or when `most_segments` have gathered in one.
    void hand_over(Tally& tally, Nanoseconds now);

    Stretch stretch;

  private:
    enum class Kind : std::uint8_t { call, frame, graph, kernel, pause };
    struct Level {
        Kind kind = Kind::call;
        Spot spot;
        const void* caller = nullptr;
        const Entry* entry = nullptr;
        std::uint32_t kernels = 0;
        bool has_started = false;
    };

    std::size_t push(const Level& level, Nanoseconds now);
    void go_on(Nanoseconds now);
    void open_frame(const Entry& entry);
    void after_graph();
    [[nodiscard]] bool is_looking_up(const Entry& entry) const;

    std::vector<Level> levels_;
    std::vector<Segment> segments_;
    const Entry* first_checked_ = nullptr;
    std::optional<Root> rested_after_;
    Nanoseconds rested_since_ = 0;
};

}  // namespace dynascope::profile
