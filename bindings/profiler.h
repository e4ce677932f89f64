// What the probes of one profile share, and its face in Python. The GIL is its only lock.
#pragma once

#include <nanobind/nanobind.h>

#include <deque>
#include <unordered_map>

#include "profile/timeline.h"

namespace dynascope {

struct ProfiledThread {
    profile::Timeline timeline;
    const void* only_callback = nullptr;  // Dynamo's, of the open call, unless that has made another.
    nanobind::object stamps;  // While a call is timed on a device: a list of callables, one for each segment.
    std::size_t stamped = 0;
};

struct ProfiledGraph {
    profile::Site site = 0;
    const profile::Entry* entry = nullptr;
    int warm_runs = 1;        // How many of its runs are still to count as warm-up.
    std::size_t forward = 0;  // For a backward graph, the index of its forward one.
    profile::Site root = 0;   // The function in whose call it last ran.
};

struct Profiler {
    // The calling thread's, or null if it is in no call.
    ProfiledThread* measuring();
    ProfiledThread& thread();
    profile::Nanoseconds now() const;
    // To be called after each change of a timeline. It runs no Python code.
    static void stamp(ProfiledThread& thread);
    // These two may run Python code, and return false if that raised.
    bool begin(ProfiledThread& thread) const;
    bool settle(ProfiledThread& thread);

    profile::Tally tally;
    std::deque<profile::Entry> entries;
    std::deque<ProfiledGraph> graphs;
    std::unordered_map<unsigned long, ProfiledThread> threads;
    ProfiledThread* in_backward = nullptr;  // Autograd's own threads work for this one.
    int suspensions = 0;
    bool is_on = false;
    profile::Nanoseconds next_save = 0;
    nanobind::object clock, save, choose_stamps, take_stamps;
};

void bind_profiler(nanobind::module_& module);

}  // namespace dynascope
